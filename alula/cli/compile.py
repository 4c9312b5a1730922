from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from alula.cli.common import Json, Result, parse_settings, reporting

if TYPE_CHECKING:
    from alula.firmware_bridge.manifest import Manifest


_SHOWN = {"precision", "checkpoint", "hash", "code_hash", "accuracy", "layers", "notes", "inputs", "outputs", "memory"}
_PRECISIONS = {
    "int8": "with 8-bit weights",
    "int16": "with 16-bit weights",
    "float32": "as float32",
    "mixed": "with mixed precision",
}


def _layer_table(manifest: "Manifest") -> list[str]:
    rows = [["Layer", "Size", "Weights", "Cycles", "Spread", "Error: float", "quantised", "compiled"]]
    for layer in manifest.layers:
        figures = layer.spread, layer.float_error, layer.quantised_error, layer.compiled_error
        size, cycles = f"{layer.inputs}x{layer.outputs}", f"{layer.cycles or 0:,}"
        rows.append([layer.name, size, layer.precision, cycles, *(f"{x:.2g}" for x in figures)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]


def describe(manifest: "Manifest", module: Path) -> Result:
    costs, accuracy = manifest.costs, manifest.accuracy
    unnamed = "the policy" if manifest.flight else "a bare network"
    what = f"checkpoint '{manifest.checkpoint}'" if manifest.checkpoint else unnamed
    tick = f", {costs.step_cycles:,} for the worst tick" if costs.step_cycles else ""
    lines = [
        f"Compiled {what} for {manifest.target} {_PRECISIONS[manifest.precision]}.",
        *manifest.notes,
        f"{costs.flash_bytes:,} B flash, {costs.ram_bytes:,} B RAM, {costs.stack_bytes:,} B stack.",
        f"An estimated {costs.policy_cycles:,} cycles for the network{tick}.",
        f"Action error {accuracy['action_error_rms']:.2g} RMS, against a spread of {accuracy['action_spread']:.2g}.",
    ]
    if "success" in accuracy:
        lines.append(
            f"Float to quantised: success {accuracy['float_success']:.4f} to {accuracy['success']:.4f}, final error "
            f"{1e3 * accuracy['float_final_error_m']:.1f} to {1e3 * accuracy['final_error_m']:.1f} mm."
        )
    lines += _layer_table(manifest) if manifest.layers else []
    adapters = sorted({name.split("/")[1] for name in manifest.files if name.startswith("adapters/")})
    lines += [f"Adapter: {module / 'adapters' / name}" for name in adapters]
    values = costs.model_dump() | manifest.model_dump(include=_SHOWN)
    return Result("\n  ".join([*lines, f"Module: {module}"]), values | {"module": str(module)})


def command(
    source: Annotated[Path, typer.Argument(metavar="RUN|FILE.onnx", help="A run directory or an ONNX file.")],
    out: Annotated[Path, typer.Option(help="A new directory for the module.")],
    limits: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="The supervisor's limits, as in max_speed_m_s=4."),
    ] = None,
    adapter: Annotated[
        list[str] | None, typer.Option(help="Also emit the sources for an autopilot: crazyflie or px4.")
    ] = None,
    target: Annotated[str, typer.Option(help="cortex-m4, cortex-m7, x86-64, arm64 or host.")] = "cortex-m4",
    calibration: Annotated[Path | None, typer.Option(help="Observations to calibrate on: a .npy file.")] = None,
    interface: Annotated[
        Path | None, typer.Option(help="A YAML file that says what an ONNX policy observes and commands.")
    ] = None,
    precision: Annotated[
        str | None, typer.Option(help="Of the weights: int8 (the default), int16 or float32. It is raised if need be.")
    ] = None,
    output: Annotated[str | None, typer.Option(help="Which of the ONNX file's outputs is the action.")] = None,
    max_cycles: Annotated[
        int | None, typer.Option(min=0, help="Fail if the worst tick, or a bare network, takes more cycles.")
    ] = None,
    max_flash: Annotated[int | None, typer.Option(min=0, help="Fail if the module takes more bytes of flash.")] = None,
    as_json: Json = False,
) -> None:
    """Quantise a policy and compile it into a freestanding module."""
    with reporting(as_json) as results:
        from alula.compile.compiler import compile_policy

        manifest = compile_policy(
            source,
            out,
            target=target,
            calibration=calibration,
            interface=interface,
            adapters=adapter or (),
            limits=parse_settings(limits),
            precision=precision,
            output=output,
            max_cycles=max_cycles,
            max_flash=max_flash,
            only_job=True,
        )
        results.append(describe(manifest, out))
        for note in manifest.notes if as_json else ():
            typer.echo(note, err=True)
