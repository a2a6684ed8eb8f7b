"""The built-in words. The unrelated sets are model-written, and none was chosen by its results."""

OBJECTS = """
anchor ankle apple arrow attic axe bag ball balloon banana bank barn barrel basket bath battery beach bean
bed bell belt bench bike bird blade blanket board boat bone book boot bottle bowl box brain branch bread
brick bridge brush bucket bus butter button cabin cable cake camera camp candle canvas cap car card carpet
castle cave chain chair chalk cheese chest church circle clay cliff clock cloud coal coat code coffee coin
collar comet copper corn cotton crown cup curtain desert desk diamond dish doll door dragon dress drum dust
egg engine factory farm feather fence film finger fire flag flower fog forest fork fountain frame garden gate
ghost glass glove gold grass guitar hammer harbor hat helmet hill honey hook horn hotel house ice ink iron
island jacket jar jungle key kitchen knife ladder lake lamp leaf leather lemon letter library lock magnet map
marble market mask math medal milk mirror moon mountain mud museum nail needle nest net ocean oil onion opera
oven paint paper park pen pencil pepper phone piano pillow pipe plane planet plate pocket poem pond potato
pump puzzle radio rain ribbon rice river road robot rock rocket roof rope salt sand school screen seed shell
shield ship shirt shoe silk smoke snow soap soup spoon stamp star steam stone storm sugar sun sword table tea
temple tent thread ticket tooth tower toy train tree truck tunnel valley violin wagon wall wax wheel window
wine wire wood wool
"""
ANIMALS = """
ant ape bat bear beaver bee beetle buffalo bull butterfly calf camel cat chicken cod cow crab crane cricket
crow deer dog dolphin donkey dove duck eagle elephant elk fish fly fox frog goat goose hare hawk hen horse
lamb leopard lion lizard lobster mole monkey mosquito moth mouse owl ox pig pigeon pony puppy rabbit rat
salmon seal shark sheep shrimp snail snake spider squid squirrel tiger trout tuna turkey turtle whale wolf worm
"""
VERBS = """
accept admit agree allow argue arrive ask bake begin believe bend borrow breathe bring build buy carry choose
climb collect compare complain decide deliver describe destroy dig discover draw eat enjoy enter explain
follow forget forgive gather give grow hear hide imagine invite join jump know laugh learn lend listen lose
marry meet obey pour pray prefer pretend protect prove pull read refuse remember repair sell send shake sing
sit sleep speak spend steal swim teach tell think throw translate wait wash wear win write
"""

UNRELATED = {"objects": OBJECTS.split(), "animals": ANIMALS.split(), "verbs": VERBS.split()}

_WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_MONTHS = "January February March April May June July August September October November December"
CALENDARS = {"weekdays": _WEEKDAYS.split(), "months": _MONTHS.split()}
BUILT_IN = UNRELATED | CALENDARS
# Stands for the node names of the task's edge list.
LABELS = "labels"


def known_cycle(words: list[str]) -> list[str] | None:
    """The words in calendar order, if they are a whole calendar, in full or cut short, in any case."""
    for calendar in CALENDARS.values():
        ordered = []
        for name in calendar:
            ordered += [word for word in words if _stands_for(word, name)]
        n_distinct = len({word[:3].lower() for word in ordered})
        if len(words) == len(calendar) == len(ordered) == n_distinct:
            return ordered
    return None


def _stands_for(word: str, name: str) -> bool:
    """Three letters tell all weekdays apart, and all months."""
    return len(word) >= 3 and name.lower().startswith(word.lower())
