"""Running a GGUF model in wllama, in headless Chromium, to measure what it costs."""
