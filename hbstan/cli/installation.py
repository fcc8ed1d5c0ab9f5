"""The commands that look after the installation itself."""

from hbstan.engine.build import build_all
from hbstan.engine.health import examine


def setup() -> int:
    for program in build_all():
        print(f"ready: {program}")
    return 0


def doctor() -> int:
    facts, problems = examine()
    width = max(map(len, facts))
    for name, fact in facts.items():
        print(f"{name:{width}}  {fact}")
    print("", *(f"Problem: {problem}" for problem in problems) if problems else ["Nothing is wrong."], sep="\n")
    return 1 if problems else 0
