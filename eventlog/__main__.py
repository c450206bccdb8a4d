from eventlog.cli import main

main(prog_name="eventlog")
