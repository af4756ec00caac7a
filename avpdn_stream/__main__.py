from avpdn_stream.cli import main

main(prog_name="avpdn-stream")
