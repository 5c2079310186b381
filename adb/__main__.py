from adb.cli import main

main(prog_name="adb")
