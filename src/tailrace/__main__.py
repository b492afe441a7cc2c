from tailrace.cli import app

app(prog_name="tailrace")
