"""Which files of which GitHub repositories go into the corpus."""

from typing import NamedTuple

COMMITS = {
    "brunobord/relax": "f62503465785934c8ed322fa168ac1e28af76521",
    "csukuangfj/musan-subset": "1eab7b8bf9d42a673de54503dc2e3d9b26744280",
    "CyberOoHim/ambient-sound": "701329496c5b8467505734f0a7aa9fce8618d5fb",
    "effacestudios/Royalty-Free-Music-Pack": "2ce8458293fe4eeb91414a19d6d7ecd1562a5949",
    "Fris0uman/CDDA-Soundpacks": "88586bb600eae4b053a8928bddbd5371d0b1ecc6",
    "itsmusician/IR-Library": "07cbb6f8779a4a448d02355c355f0cef8916b78d",
    "JBFH-Dev/Keystroke-Datasets": "2ecdc09b6d1868aae50813f6a6c842bdd52dab06",
    "jimbozhang/speechocean762": "613968e3b0b789fc33936fb5eba1973176ba7d11",
    "karolpiczak/ESC-10": "553c8f1743b9dba6b282e1323c3ca8fa76923448",
    "Muges/ambientsounds": "7ef9aefeeed93c37bca3cdb246a982dd1afce2f0",
    "Picovoice/speech-to-intent-benchmark": "47b1ca63afe4f08cb83e1f70fec16764879bd130",
    "puri-gagan/speechdataset": "4b7ec8a6084853c3d73b69a418a4394b64c8d988",
    "rafaelmardojai/blanket": "8b1c27aedde1d6ad8053ce5ad351a2924bcdb766",
    "redeclipse/sounds": "ce37957f444a5402b9b5a899032c70453f85db16",
    "resemble-ai/Resemblyzer": "15d828edebe06bc72b9cabc8ef8ca5ab2cb457ce",
    "ShotaroUeji/creating_sofa_air": "5c08d22238f6842091b63d9593d52853a4b4e47f",
    "sylaschacko/voice-emotion-analysis": "4b0f64c947b84beb43c8b1a7e7a6597a04902f02",
    "tannerhelland/free-music": "f6bfe16f49feab2181075ab86b13b24740592aa6",
    "therealmanraj/coswara": "c06e422ae89d2c382c220c281ed04238c6bf0870",
    "toddwashere/guitar-dsp": "37dad85ed19b839d0e8cfc4e3ea534a72bb3f329",
    "Tonejs/audio": "efd8296360f9526e379bfbe5c1698ff54d6a1d34",
    "vocobox/human-voice-dataset": "77248fc69fd93c40a69d49c0cade4144c5d7a9f4",
    "ZalozbaDev/speech_recognition_acoustic_model_training": "e21e48ab7ce1756cfdb62fca2c2ba0fbb64d0ec5",
    "zhangrui0712/Voice-Age": "c13f844098b754edb9c60b8deb1aa586bc461d8a",
}


class Source(NamedTuple):
    """Files whose paths match `pattern` and not `but`. The pattern's group `who` tells speakers apart."""

    repository: str
    pattern: str
    but: str = "^$"
    seconds: float = 3600  # the most that is taken of one speaker, or of all the files if there is no `who`
    copies: int = 1  # training draws all files equally often


# The speakers that `but` leaves out are among those that the benchmarks measure on.
SPEECH = [
    Source("zhangrui0712/Voice-Age", r"^LibriSpeech/.*/(?P<who>\d+)-\d+-\d+\.flac", seconds=420),
    Source("resemble-ai/Resemblyzer", r"^audio_data/librispeech_.*/(?P<who>\d+)-\d+-\d+\.flac", seconds=420, copies=2),
    Source("jimbozhang/speechocean762", r"^WAVE/SPEAKER(?P<who>\d+)/.*\.WAV", "SPEAKER(0053|3060|3636)", seconds=25),
    Source("sylaschacko/voice-emotion-analysis", r"^wav/(?P<who>\d\d).*\.wav", "/1[24]", seconds=420),
    Source(
        "ZalozbaDev/speech_recognition_acoustic_model_training",
        r"^step3_model_training_kaldi/inputs/sig/CV/(.*/)?CV(?P<who>\d+)/.*\.wav",
        "CV000(03|11|17)",
        seconds=240,
    ),
    Source("Picovoice/speech-to-intent-benchmark", r"^data/speech/.*\.wav", seconds=1200),
    Source("therealmanraj/coswara", r"/(?P<who>\w+)/counting-.*\.wav", "EqDWck|FLhjsg|g6L8s5"),
]
SINGING = [
    Source("toddwashere/guitar-dsp", r"^assets/vocalset/.*\.wav", "/m10/", copies=2),
    Source("vocobox/human-voice-dataset", r"^data/voices/.*/exports/mono/.*\.wav"),
    Source("therealmanraj/coswara", r"/vowel-.\.wav", "EqDWck|FLhjsg|g6L8s5|9XJ2QS", seconds=900),
    Source("karolpiczak/ESC-10", r"^004.*\.ogg"),
    Source("Tonejs/audio", r"^berklee/(\w*malevoice|laugh|scream|\w+_yell|\w*vocal).*\.mp3"),
]
MUSIC = [
    Source(
        "tannerhelland/free-music",
        r"^mp3/(Faith .love remix.|Fate|Find You|Halls of Despair|Hidden Tears|Home|Honky-Tonk Villain|Lost Islands|"
        r"Leaving Millie .live piano.|March of the Zargansk|Nevermore|Now or Never|Ominosity|Purgatory's Mansion|"
        r"Reign of Anarchy|Remember|Surreptitious|The Haunting|Tiberian National Anthem|Unknown|Wild Waters)\.mp3",
    ),
    Source("effacestudios/Royalty-Free-Music-Pack", r"^(Gamer Guy|Sports Spirit|lunatic|technologist)\.mp3", copies=3),
    Source("redeclipse/sounds", r"^music/track_.*\.ogg"),
    Source(
        "Tonejs/audio",
        r"^berklee/(cello|comping|flute|guitar|kalimba|marimba|music_box|piano|recorder|sitar|theremin|violin).*\.mp3",
        "scrape|scratch|torture|_hit|_pick",
    ),
    Source("Tonejs/audio", r"^berklee/(conga|groovin|techno).*\.mp3", copies=4),
]
# Sirens, bells and the like are left out, since a model that removes them removes tunes too.
TUNES = "(?i)siren|bell|alarm|melod|didgeridoo|horn|honk|harmonic|rhythm|drum|temple|accordian|chime|tone\\b|synth"
CROWDS = "cafe|coffee-shop|crowd|library|grocery|station|hallway|[Ss]ubway"
EVERYDAY = (
    "air|ambient_|background|bag|birds|blinds|boat|bubble|camera|car[_dt]|cereal|chair|chewing|cloth|coffee|coin|copier|"
    "crackl|crinkl|crumpl|cup|cutting|dog|door|dragging|dremel|drill|driving|dryer|eating|elevator|engine|fabric|fan|"
    "fire|foil|footsteps|garbage|gravel|grinding|hair|key|locker|motor|moving|out|packing|paper|pencil|plastic|pouring|"
    "power|radiator|rain_|ratchet|ripping|river|running|sawing|scissor|scraping|shav|shoes|shower|shredder|slam|"
    "sprinkler|squeak|stopwatch|storm|street|tape|tearing|thunder|tire|toothbrush|train|trashcan|underground|vacuum|"
    "velcro|walking|water|waves|wind"
)
NOISE = [
    Source("Tonejs/audio", rf"(?i)^berklee/({EVERYDAY}).*\.mp3", TUNES, seconds=7200),
    Source("Tonejs/audio", rf"^berklee/\w*({CROWDS}).*\.mp3", TUNES, copies=6),
    Source("CyberOoHim/ambient-sound", r"^public/sounds/core/.*\.ogg", f"{TUNES}|train_romanian"),
    Source("CyberOoHim/ambient-sound", rf"^public/sounds/core/\w*({CROWDS}).*\.ogg", copies=6),
    Source("rafaelmardojai/blanket", r"^data/resources/sounds/.*\.ogg", "-noise|stream"),
    Source("rafaelmardojai/blanket", r"^data/resources/sounds/coffee-shop\.ogg", copies=12),
    Source("karolpiczak/ESC-10", r"^0(0[1235789]|10).*\.ogg", seconds=900),
    Source("Muges/ambientsounds", r"\.ogg"),
    Source("brunobord/relax", r"^sounds/(fire|rain|water-stream|wind)\.mp3"),
    Source("Fris0uman/CDDA-Soundpacks", r"^sound/CC-Sounds/(environment/|engine_working).*\.ogg", "SNOWSTORM|portal"),
    Source("JBFH-Dev/Keystroke-Datasets", r"^Zoom/.*\.wav", seconds=420),
    Source("csukuangfj/musan-subset", r"^noise/free-sound/.*\.wav"),
    Source("puri-gagan/speechdataset", r"^bgnoise/(running_tap|doing_the_dishes|exercise_bike)\.wav", copies=2),
]
ROOMS = [
    Source(
        "itsmusician/IR-Library",
        r"^(Rooms|Outdoors|Enclosed Spaces/Automobiles)/.*\.wav",
        r"Tail Only|Denoise|Weird|Vent\.|Fireplace|Resonator|Slide|Raw|Lobby Corner|High Gain|PCC North.*Far",
    ),
    Source("ShotaroUeji/creating_sofa_air", r"^data/air_.*\.mat", r"stairway_.*_(?!0\.|90\.)\d+\.mat"),
]
KINDS = {"speech": SPEECH, "noise": NOISE, "singing": SINGING, "music": MUSIC, "rooms": ROOMS}
