// From pixels to boxes, with a model from `darkparse convert --layout end-to-end --compile`:
//   detect MODEL.compiled.onnx MODEL.compiled.so IMAGE.ppm
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>

#include <onnxruntime_cxx_api.h>

// Any image library will do in place of this. The model takes rows of RGB bytes, at any size.
static Ort::Value read_ppm(const char *path) {
    std::ifstream file(path, std::ios::binary);
    std::string magic;
    int64_t width = 0, height = 0, white = 0;
    (file >> magic >> width >> height >> white).ignore();
    if (magic != "P6" || white != 255) throw std::runtime_error("The image must be a binary 8-bit PPM without comments.");
    const int64_t shape[] = {height, width, 3};
    auto image = Ort::Value::CreateTensor<uint8_t>(Ort::AllocatorWithDefaultOptions(), shape, 3);
    if (!file.read(image.GetTensorMutableData<char>(), height * width * 3)) throw std::runtime_error("The image is cut short.");
    return image;
}

int main(int argc, char **argv) try {
    if (argc != 4) throw std::runtime_error("Usage: detect MODEL LIBRARY IMAGE.ppm");
    const auto model = std::filesystem::absolute(argv[1]), library = std::filesystem::absolute(argv[2]);

    Ort::Env env;
    Ort::SessionOptions options;
    options.RegisterCustomOpsLibrary(library.c_str());  // the one line that a compiled model adds
    Ort::Session session(env, model.c_str(), options);

    const char *input = "images", *output = "output0";
    const auto image = read_ppm(argv[3]);
    const auto results = session.Run({}, &input, &image, 1, &output, 1);
    const auto count = results[0].GetTensorTypeAndShapeInfo().GetShape()[0];
    for (int64_t number = 0; number < count; number++) {
        const float *row = results[0].GetTensorData<float>() + 6 * number;
        std::printf("{\"class_id\": %.0f, \"confidence\": %.4f, \"box\": [%.2f, %.2f, %.2f, %.2f]}\n", row[5], row[4],
                    row[0], row[1], row[2], row[3]);
    }
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
