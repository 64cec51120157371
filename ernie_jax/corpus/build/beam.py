"""Running a corpus's jobs on Apache Beam."""

import itertools
from collections.abc import Iterable, Sequence

from ernie_jax.corpus.build.workspace import Job
from ernie_jax.errors import Outage, UserError

try:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions
except ImportError:
    raise UserError('--beam needs Apache Beam: pip install ".[beam]".') from None


def checked(flags: Sequence[str]) -> list[str]:
    """Returns the flags for `on_beam`, after checking that Beam accepts them."""
    # Beam's own default runner would download a program.
    flags = ["--runner=FnApiRunner", *flags]
    try:
        beam.Pipeline(options=PipelineOptions(flags))
    except (ValueError, ImportError) as error:
        raise UserError(f"--beam-option: {' '.join(str(error).split())}") from None
    return flags


def on_beam(flags: Sequence[str], jobs: Iterable[Job], count: int) -> Iterable[None]:
    if not (pending := list(jobs)):
        return ()
    try:
        with beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
            # Without the reshuffle, a runner may keep all jobs on the worker that lists them.
            pipeline | beam.Create(pending, reshuffle=True) | beam.Map(_run)
    except Exception as error:  # Each runner has its own error types.
        reason = (str(error).strip() or repr(error)).splitlines()[-1]
        raise Outage(
            f"The Beam job failed ({reason}). The same command goes on from here."
        ) from None
    return itertools.repeat(None, len(pending))


def _run(job: Job) -> None:
    job()
