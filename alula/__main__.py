from alula.cli import app

app(prog_name="alula")
