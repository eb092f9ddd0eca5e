"""Where an exported file runs: a phone, an emulator or this computer."""
