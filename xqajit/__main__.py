from xqajit.cli import main

main(prog_name="xqajit")
