"""Model loading, tokenization, LoRA adapters and export."""
