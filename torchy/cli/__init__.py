"""The `torchy` command."""

import signal
import sys

from torchy import settings
from torchy._build import BuildError
from torchy.cli import arguments, bench, build, cache, doctor, report, run

_USAGE_ERROR = 2
_INTERRUPTED = 130


def main() -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # End quietly when piped into `head`.
    try:
        options = arguments.parse(sys.argv[1:])
        settings.current()  # A bad variable is reported here, before anything has run.
        match options.command:
            case "run":
                run.run(options.program, options.report, options.verify)
            case "bench":
                return bench.bench(options.program, options.repeats)
            case "report":
                report.report(options.files, options.output)
            case "cache":
                cache.cache(clear=options.clear or options.action == "clear")
            case "build":
                build.build(options.force)
            case "doctor":
                return doctor.doctor()
    except (arguments.UsageError, settings.SettingError, BuildError, OSError) as error:
        print(f"torchy: {error}", file=sys.stderr)
        return _USAGE_ERROR
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0
