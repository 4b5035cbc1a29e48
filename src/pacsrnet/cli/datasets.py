"""`pacsrnet data`: build, check, export and scenes."""

import argparse
from pathlib import Path

from pacsrnet.cli.arguments import Commands, add_skip_unpaired, at_least, command
from pacsrnet.errors import InputError, listed


def register(commands: Commands) -> None:
    data = commands.add_parser("data", help="Build, check and export datasets.")
    actions = data.add_subparsers(title="commands", metavar="COMMAND", required=True)

    parser = command(actions, "build", build)
    parser.add_argument("source", type=Path, metavar="SOURCE")
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--seed", type=at_least(0), default=0)
    parser.add_argument("--manifest", type=Path, metavar="FILE", help="repeat the split of another build")
    parser.add_argument("--skip-broken", action="store_true", help="leave out the pairs that `data check` faults")

    command(actions, "check", check).add_argument("folder", type=Path, metavar="DIR")

    parser = command(actions, "export", export)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--split", choices=("train", "val", "test"), help="default: each")
    add_skip_unpaired(parser)
    readers = ("bmnet", "homoformer", "inpaint4shadow", "shadowdiffusion", "shadowformer")
    parser.add_argument("--for", dest="reader", type=str.lower, choices=readers, help="as this method's code needs it")

    parser = command(actions, "scenes", scenes)
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--count", type=at_least(1), default=100, metavar="N", help="of scenes (default: 100)")
    parser.add_argument("--size", type=at_least(32), default=256, help="pixels a side, up to 4096 (default: 256)")
    parser.add_argument("--seed", type=at_least(0), default=0)


def build(args: argparse.Namespace) -> None:
    """Rebuild the paper's PCSRD from DESOBAv2."""
    from pacsrnet.data.folders.pcsrd import SIZES, build_pcsrd

    manifest = build_pcsrd(args.source, args.out, args.seed, args.manifest, args.skip_broken)
    counts = {split: len(names) for split, names in manifest.splits.items()}
    print(f"Built PCSRD in {args.out}: {', '.join(f'{n} {split}' for split, n in counts.items())}.")
    print(f"Fingerprint: {manifest.fingerprint}")
    if counts != SIZES:
        print("The source gives fewer than the paper's 11,900 samples, so it is split in the same proportions.")
    if manifest.topped_up:
        print(f"Too few photos have several subjects: {manifest.topped_up} samples come from photos with one.")
    if manifest.source["faults"]:
        print(f"Skipped the pairs with faults ({manifest.source['faults']}). `pacsrnet data check` lists them.")


def check(args: argparse.Namespace) -> None:
    """Report a dataset's layout, counts, broken files and leaks between splits."""
    from pacsrnet.data.folders.folder import Folder

    folder = Folder(args.folder)
    print(f"Layout: {folder.kind}, in {folder.root}")
    print(f"Pairs: {len(folder.pairs)} ({folder.counts()}), of {len(set(folder.groups))} different photos or scenes")
    notes = [note for note in folder.notes + folder.drawn if note.kind != "remark"]
    print(f"Fingerprint: {folder.fingerprint}", *notes, sep="\n")
    if folder.unused:
        print(f"Not used:{listed(folder.unused, len(folder.unused))}")
    leaks = "\n".join(text + listed(names, 5) for text, names in folder.leaks().items())
    print(leaks or "No leaks: by names and perceptual hashes, this folder's splits share no photo or scene.")
    if folder.problems:
        print(f"Faults:{listed(folder.problems, len(folder.problems))}")
        raise InputError(f"{args.folder} has {len(folder.problems)} fault(s), listed above.")
    if inverted := sum(pair.inverted for pair in folder.pairs):
        raise InputError(
            f"{args.folder} has {inverted} inverted shadow mask(s). pacsrnet reads them the right way round, but other "
            "code will not. Save shadows in white on black, as `pacsrnet data export` does."
        )
    print("No broken or unpaired files.")


def export(args: argparse.Namespace) -> None:
    """Write a dataset in the ISTD layout, which the baselines read."""
    from pacsrnet.data.folders.export import export_istd
    from pacsrnet.data.folders.folder import open_folder
    from pacsrnet.data.folders.splits import SPLITS

    folder = open_folder(args.folder, args.skip_unpaired)
    splits = [args.split] if args.split else [split for split in SPLITS if folder.indices(split)]
    notes = export_istd(folder, splits, args.out, args.reader)
    print(f"Wrote {', '.join(splits)} of {folder.name} to {args.out}.")
    for line in (*folder.notes, *folder.drawn, *folder.leaks(), *notes):
        print(line)


def scenes(args: argparse.Namespace) -> None:
    """Write built-in scenes in the DESOBAv2 layout."""
    from pacsrnet.data.folders.export import export_scenes

    if args.size > 4096:
        raise InputError(f"--size {args.size} is over the limit of 4096.")
    export_scenes(args.out, args.count, args.size, args.seed)
    print(f"Wrote {args.count} rendered samples to {args.out}.")
