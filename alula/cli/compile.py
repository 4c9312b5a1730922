from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from alula.cli.common import Json, Result, parse_settings, reporting

if TYPE_CHECKING:
    from alula.firmware_bridge.manifest import Manifest


def describe(manifest: "Manifest", module: Path) -> Result:
    costs, accuracy = manifest.costs, manifest.accuracy
    what = f"checkpoint '{manifest.checkpoint}'" if manifest.checkpoint else "a bare network"
    how = "with 8-bit weights" if manifest.precision == "int8" else "as float32, because no --calibration was given"
    tick = f", {costs.step_cycles:,} for the worst tick" if costs.step_cycles else ""
    lines = [
        f"Compiled {what} for {manifest.target} {how}.",
        f"{costs.flash_bytes:,} B flash, {costs.ram_bytes:,} B RAM, {costs.stack_bytes:,} B stack.",
        f"An estimated {costs.policy_cycles:,} cycles for the network{tick}.",
        f"Action error {accuracy['action_error_rms']:.2g} RMS, against a spread of {accuracy['action_spread']:.2g}.",
    ]
    if manifest.flight:
        lines.append(
            f"Float to quantised: success {accuracy['float_success']:.4f} to {accuracy['success']:.4f}, final error "
            f"{1e3 * accuracy['float_final_error_m']:.1f} to {1e3 * accuracy['final_error_m']:.1f} mm."
        )
    adapters = sorted({name.split("/")[1] for name in manifest.files if name.startswith("adapters/")})
    lines += [f"Adapter: {module / 'adapters' / name}" for name in adapters]
    values = costs.model_dump() | manifest.model_dump(
        include={"precision", "checkpoint", "hash", "code_hash", "accuracy"}
    )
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
        )
        results.append(describe(manifest, out))
        if manifest.precision == "float32" and as_json:
            typer.echo("Compiled as float32, because no --calibration was given.", err=True)
