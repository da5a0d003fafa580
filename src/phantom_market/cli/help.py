"""What `--help` shows beside the options' own descriptions: groups of commands, examples, and the most used flags."""

from __future__ import annotations

from collections.abc import Mapping

GROUPS = {
    "Price a real shop": ("recommend", "review", "backtest", "fit sales"),
    "Train and score a policy in simulated markets": ("train", "evaluate", "compete", "stress", "collect"),
    "Run a study of many policies": ("sweep", "benchmark", "search", "report"),
    "Work with click logs": ("simulate", "fit behaviour", "audit"),
    "Use a Ray cluster": ("submit", "job status", "job logs", "job stop", "job fetch"),
}

EXAMPLES = {
    "train": (
        "phantom train --smoke",
        "phantom train --population wide --algo apg --n_markets 1000 --tag wide",
        "phantom train --tag wide --resume",
    ),
    "evaluate": (
        "phantom evaluate pretrained --population wide --against baseline:climb",
        "phantom evaluate runs/wide.pkl --vary alpha=0,0.4,0.8",
    ),
    "compete": (
        "phantom compete pretrained pretrained --markets calvano --deviate --plot prices.png",
        "phantom compete pretrained baseline:undercut --vary delegated_share=0,0.5,1",
    ),
    "stress": (
        "phantom stress pretrained:dynamic --out failures.json --plot failures.png",
        "phantom stress runs/wide.pkl --fields cost_trend,money_trend,season",
    ),
    "collect": ("phantom collect baseline:surge --episodes 1000 --noise 0.3 --out surge.npz",),
    "sweep": (
        "phantom sweep --n_markets 1,10,100,1000 --seeds 0,1,2 --out runs/scaling",
        "phantom sweep --vary learning_rate=0.002,0.007 --out runs/rates",
    ),
    "benchmark": ("phantom benchmark --tiers static,surge,ppo --alpha_values 0,0.4,0.8",),
    "search": ("phantom search --kind ppo_calibration --run_cap 30",),
    "report": ("phantom report runs/scaling",),
    "recommend": (
        "phantom recommend sales.csv --out prices.csv --report prices.html",
        "phantom recommend sales.csv --catalogue catalogue.csv --out prices.csv --control_share 0.2",
        "phantom recommend sales.csv --catalogue products.csv --changes_only --out import.csv",
    ),
    "review": ("phantom review sales.csv --report review.html",),
    "backtest": ("phantom backtest sales.csv --controls promo",),
    "fit sales": ("phantom fit sales sales.csv --out shops.json",),
    "simulate": ("phantom simulate --sessions 100000 --alpha 0.3 --out events.csv",),
    "fit behaviour": ("phantom fit behaviour events.csv --out behaviour.json",),
    "audit": ("phantom audit events.csv --behaviour behaviour.json",),
    "submit": ("phantom submit --gpus_per_task 1 -- train --steps 1e9",),
}

_STUDY = "population steps parts out executor max_parallel smoke overwrite"
_PLAYING = "markets population n_markets n_products episodes parts alpha seed out overwrite"
# These commands take every field of a market as a flag, which is too many to show unasked.
MOST_USED = {
    name: tuple(flags.split())
    for name, flags in {
        "train": "smoke population mode n_markets n_products markets parts alpha sellers rivals algo network "
        "steps num_envs learning_rate seed tag out resume overwrite init_from tracker platform",
        "evaluate": f"against vary {_PLAYING} trace per_market json",
        "compete": "deviate vary markets n_markets n_products episodes episode_length delegated_share "
        "agent_sensitivity first_offer_share seller_weight seller_cost parts seed plot out overwrite json",
        "stress": "fields against budget markets population n_markets n_products parts seed out plot overwrite json",
        "collect": f"noise {_PLAYING}",
        "sweep": f"n_markets seeds vary algo specialists {_STUDY}",
        "benchmark": f"tiers alpha_values seeds episodes compare_robust train_alpha {_STUDY}",
        "search": f"kind space method run_cap compare_best create_sweep sweep_id {_STUDY}",
        "simulate": "sessions days alpha price n_products behaviour parts seed out overwrite",
    }.items()
}


def overview(about: Mapping[str, str]) -> str:
    """`phantom --help`, from a sentence `about` each command."""
    groups = [
        "\n".join([f"{title}:", *(f"  {name:<15}{about[name]}" for name in names)]) for title, names in GROUPS.items()
    ]
    return "\n\n".join(
        [
            "usage: phantom COMMAND [flags]",
            "Prices for shops whose visitors are both people and AI shopping agents.",
            *groups,
            "Run phantom COMMAND --help for a command's flags and an example.",
        ]
    )


def description(name: str, about: str) -> str:
    examples = "".join(f"\n  {line}" for line in EXAMPLES.get(name, ()))
    return f"{about}\n\nFor example:{examples}" if examples else about


def epilogue(name: str, n_hidden: int) -> str:
    spelling = (
        "A flag may be written with - or _, a count as 3e6, and a list with commas.\n"
        "A switch takes true or false, and --no_NAME turns it off."
    )
    if not n_hidden:
        return spelling
    return f"There are {n_hidden} more flags. To see them, run: phantom {name} --help all\n\n{spelling}"
