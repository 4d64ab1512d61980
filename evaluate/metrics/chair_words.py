"""The words that CHAIR takes for each of COCO's classes, besides the class's own name.

They are part of the metric's definition, misspellings included. Rohrbach et al. (2018) give them at
https://github.com/LisaAnne/Hallucination.
"""

_WORDS = {
    "person": (
        "adult, baby, baker, bicyclist, biker, boy, bride, buyer, caller, camper, chef, child, cop, cowboy, coworker, "
        "doctor, drinker, driver, father, female, foreigner, gentleman, girl, grandchild, groom, guy, hunter, kid, "
        "lady, male, man, mother, offender, officer, passenger, patient, people, pitcher, player, policeman, "
        "politician, rider, serviceman, shopper, sister, skateboarder, skater, skier, snowboarder, soldier, solider, "
        "student, teenager, thief, traveler, trespasser, villager, walker, woman, worker"
    ),
    "bicycle": "bike, minibike, trike, unicycle",
    "car": "automobile, cab, coupe, hatchback, jeep, limo, minivan, sedan, suv, taxi, taxicab, van",
    "motorcycle": "moped, motorbike, motor bike, motor cycle, scooter",
    "airplane": "airbus, aircraft, air plane, biplane, jet, jetliner, monoplane, passenger jet, plane, seaplane",
    "bus": "minibus, trolley",
    "train": "caboose, locomotive, passenger train, tramway",
    "truck": "firetruck, hauler, lorry, pickup",
    "boat": (
        "barge, battleship, canoe, catamaran, dinghy, ferry, ferryboat, freighter, houseboat, kayak, lifeboat, liner, "
        "motorboat, paddleboat, pontoon, powerboat, riverboat, rowboat, sailboard, sailboat, schooner, ship, skiff, "
        "speedboat, steamboat, steamship, trawler, tugboat, vessel, watercraft, yacht"
    ),
    "traffic light": "stoplight, stop light, streetlight, street light, traffic signal",
    "fire hydrant": "hydrant",
    "bench": "pew",
    "bird": (
        "blackbird, bluebird, bluejay, buzzard, chickadee, cockatiel, cockatoo, condor, cormorant, cowbird, crow, "
        "duck, egret, falcon, finch, flamingo, fowl, goose, gosling, gull, heron, hummingbird, kingfisher, loon, "
        "lorikeet, macaw, magpie, mallard, oriole, osprey, ostrich, owl, parakeet, parrot, peacock, peafowl, pelican, "
        "pheasant, pigeon, puffin, quail, raven, robin, rooster, sandpiper, seabird, seagull, shorebird, songbird, "
        "sparrow, swan, turkey, vulture, warbler, waterbird, waterfowl, willet, woodpecker"
    ),
    "cat": "feline, kitten, tabby",
    "dog": (
        "beagle, brindle, bulldog, canine, chihuahua, cocker, collie, corgi, dachshund, doberman, doggie, doggy, "
        "greyhound, hound, husky, labrador, mutt, pitbull, poodle, pug, pup, puppy, retriever, rottweiler, schnauzer, "
        "sheepdog, spaniel, terrier, weimaraner, whippet"
    ),
    "horse": "bronc, bronco, clydesdale, colt, equine, foal, mare, mustang, palomino, pony, racehorse, stallion",
    "sheep": "ewe, goat, lamb, ram",
    "cow": "bison, buffalo, bull, calf, cattle, heifer, holstein, ox, zebu",
    "bear": "panda",
    "backpack": "knapsack",
    "handbag": "briefcase, purse, wallet",
    "tie": "bow, bow tie",
    "suitcase": "luggage, suit case",
    "skis": "ski",
    "sports ball": "ball",
    "surfboard": "longboard, shortboard, skimboard, wakeboard",
    "tennis racket": "racket",
    "knife": "pocketknife",
    "bowl": "container",
    "sandwich": "burger, cheeseburger, hamburger, sub",
    "hot dog": "",
    "donut": "bagel, doughnut",
    "cake": "cheesecake, coffeecake, cupcake, pancake, shortcake",
    "chair": "seat, stool",
    "couch": "chesterfield, futon, loveseat, recliner, settee, sofa",
    "potted plant": "houseplant",
    "dining table": "desk, table",
    "toilet": "commode, lavatory, potty, urinal",
    "tv": "monitor, television, televison",
    "laptop": "computer, laptop computer, lenovo, macbook, netbook, notebook",
    "cell phone": "cellphone, iphone, mobile phone, phon, phone, smartphone, telephone",
    "oven": "stove, stovetop, stove top oven",
    "refrigerator": "freezer, fridge",
    "teddy bear": "teddybear",
    "hair drier": "hairdryer",
}
SYNONYMS = {name: words.split(", ") if words else [] for name, words in _WORDS.items()}

# A baby elephant is no person.
_AGES = ("baby", "adult")
for _animal in ("bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe"):
    SYNONYMS.setdefault(_animal, []).extend(f"{age} {_animal}" for age in _AGES)
NO_OBJECTS = [f"{age} {animal}" for age in _AGES for animal in ("animal", "cub")]

_PLURAL_ENDINGS = {
    "man": "men",
    "child": "children",
    "goose": "geese",
    "mouse": "mice",
    "ox": "oxen",
    "fe": "ves",
    "f": "ves",
    "y": "ies",
}


def plurals(noun: str) -> list[str]:
    """Every form that the plural might take. Those that are no words do no harm, since no caption has them."""
    forms = [noun.removesuffix(old) + new for old, new in _PLURAL_ENDINGS.items() if noun.endswith(old)]
    if noun.endswith(("s", "x", "z", "ch", "sh", "o")):
        forms.append(f"{noun}es")
    return [f"{noun}s", *forms]
