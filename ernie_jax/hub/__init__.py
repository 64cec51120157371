"""Reading and writing models as Hugging Face folders."""
