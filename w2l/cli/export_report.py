"""Print what export measured."""

from w2l.cli.tables import listed, share
from w2l.export.pipeline import Report
from w2l.quant.quality.fidelity import POOR_DB
from w2l.targets.micro import INSTALL


def print_report(report: Report) -> None:
    parity, scores = report.parity, report.scores
    print(f"Wrote {report.file}: {report.size_bytes:,} bytes, {report.scheme}, step {report.step}.")
    if report.step < report.run_steps:
        print(f"Step:   it did best on dev. For step {report.run_steps}, add checkpoint=last.")
    if report.scheme == "float":
        print(f"Parity: all {parity.codes:,} logits are within 0.1% of the model's largest.")
        if not report.model_labelled:
            print(f"WER:    {scores['file'].wer:.2%}, on {report.scored_on}.")
        return
    print(f"Grids:  all {parity.grids} scales and zero points equal the trained ones.")
    print(
        f"Parity: {parity.equal_codes:,} of {parity.codes:,} output codes "
        f"({share(parity.equal_codes, parity.codes)}) equal the training forward "
        f"pass, and {parity.equal_transcripts} of {parity.clips} transcripts."
    )
    if parity.allowance_reason:
        print(
            f"        {parity.allowance_reason}, so each layer alone may be one code off; "
            f"the most was {max(parity.layer_steps.values())}."
        )
    if parity.inexact_ops:
        print(f"        These ops may be one code off: {', '.join(parity.inexact_ops)}.")
    if parity.inexact_ops and parity.equal_codes < 0.99 * parity.codes:
        print("        Later layers spread such a difference. Each layer alone passed its check.")
    if parity.float_ops:
        print(f"Float:  {listed(parity.float_ops)}.")
    print(f"Loss:   the logits keep {parity.snr_db:.1f} dB of the float model's.")
    if parity.snr_db < POOR_DB and scores["file"].wer <= scores["float"].wer:
        print("        Training or rounding has moved them, and the WER is no worse for it.")
    elif parity.snr_db < POOR_DB:
        print("        That is little. If the WER suffers too, `w2l sensitivity` finds the cause.")
    rates, file = ", ".join(f"{name} {x.wer:.2%}" for name, x in scores.items()), scores["file"]
    if report.model_labelled:
        print(
            f"Text:   {file.word_errors:,} of the float model's {file.words:,} words change, on "
            f"{report.scored_on}. For a WER, pass clips=DATA with transcripts."
        )
    else:
        print(f"WER:    {rates}, on {report.scored_on} ({file.words:,} words).")
    if report.unrounded and not report.model_labelled:
        steps, rounding = (
            report.unrounded.wer - scores["float"].wer,
            scores["file"].wer - report.unrounded.wer,
        )
        print(
            f"        From float, the further steps moved it by {100 * steps:+.2f} points, and "
            f"quantizing by {100 * rounding:+.2f}."
        )
        if rounding < 0:
            print("        Its weights trained with the quantizers on, and do worse without them.")
    if report.float_model != "before quantization":
        print("        With no float phase, float means these weights with the 8-bit grids off.")
    if report.arena_bytes:
        print(f"Arena:  {report.arena_bytes:,} bytes in TFLite Micro on this host.")
    elif report.file.endswith("micro.tflite"):
        print(f"Arena:  not measured; {INSTALL}.")
