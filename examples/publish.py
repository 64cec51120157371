"""Getting a model ready for the Hugging Face Hub: python publish.py RUN FOLDER OWNER/MODEL

It uploads nothing. Read the model card, add your licence to it, then run the printed command.
"""

import shlex
import sys

import ernie_jax

run, folder, repository = sys.argv[1:]

model = ernie_jax.export(run, folder, quiet=True)
card = model / "README.md"
card.write_text(card.read_text("utf-8").replace("OWNER/MODEL", repository), "utf-8")

print(f"The model card is {card}. To publish:")
print(shlex.join(["hf", "upload", repository, str(model)]))
