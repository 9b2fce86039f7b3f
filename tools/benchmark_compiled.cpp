// THREADS SECONDS MODEL [LIBRARY]: prints the ms until the first result, a run's median ms, and the peak MB.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

#include <onnxruntime_cxx_api.h>

static double now() {
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

int main(int argc, char **argv) {
    const double start = now();
    Ort::Env env;
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(std::stoi(argv[1]));
    if (argc > 4) options.RegisterCustomOpsLibrary(argv[4]);
    Ort::Session session(env, argv[3], options);

    const auto shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
    auto image = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
    float *pixels = image.GetTensorMutableData<float>();
    for (int64_t at = 0; at < shape[1] * shape[2] * shape[3]; at++) pixels[at] = at % 251 / 250.f;
    const auto names = session.GetOutputNames();
    std::vector<const char *> outputs;
    for (const auto &name : names) outputs.push_back(name.c_str());
    const char *input = "images";
    const auto run = [&] {
        const double before = now();
        session.Run({}, &input, &image, 1, outputs.data(), outputs.size());
        return now() - before;
    };

    run();
    const double first = now();
    std::vector<double> times;
    while (times.size() < 3 || now() - first < 1000 * std::stod(argv[2])) times.push_back(run());
    std::sort(times.begin(), times.end());

    std::ifstream status("/proc/self/status");
    std::string word;
    while (status >> word && word != "VmHWM:") continue;
    status >> word;
    std::printf("%f %f %f\n", first - start, times[times.size() / 2], std::stod(word) / 1024);
}
