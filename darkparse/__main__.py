from darkparse.cli import main

main(prog_name="darkparse")
