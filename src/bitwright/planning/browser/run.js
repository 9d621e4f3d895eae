// Loads the model and generates tokens, in the page. Times are in milliseconds.
async ({ files, context, cacheType, threads, tokens, timeout }) => {
  const started = performance.now();
  const errors = [];
  const ignore = () => {};
  const logger = { debug: ignore, log: ignore, warn: ignore, error: (text) => errors.push(text) };

  // A page cannot see its worker's memory, so the worker's script is made to keep it in sight.
  const keepHeap = `WebAssembly.Memory = class extends WebAssembly.Memory {
    constructor(limits) { super(limits); globalThis.heap = this; } };`;
  const objectUrl = URL.createObjectURL;
  URL.createObjectURL = (script) => objectUrl(new Blob([keepHeap, script], { type: script.type }));

  async function run() {
    const { Wllama } = await import(new URL("wllama.js", location.href));
    const wllama = new Wllama({ default: new URL("wllama.wasm", location.href).href }, { logger });
    wllama.setCompat(null); // or it may fetch another build from a CDN
    const blobs = await Promise.all(files.map(async (file) => (await fetch(file)).blob()));
    await wllama.loadModel(blobs, {
      n_ctx: context,
      n_threads: threads,
      n_gpu_layers: 0,
      n_parallel: 1,
      cache_type_k: cacheType,
      cache_type_v: cacheType,
    });
    if (!wllama.getLoadedContextInfo().success) throw new Error("llama.cpp refused the file");
    const ready = performance.now();
    const arrivals = [ready];
    await wllama.createCompletion({
      prompt: "Once upon a time",
      max_tokens: tokens,
      temperature: 0,
      // Any token costs the same. This one neither ends the text nor is a piece of a character.
      logit_bias: { a: 1000 },
      stream: true,
      onData: ({ choices }) => choices[0]?.text && arrivals.push(performance.now()),
    });
    return { startup: ready - started, arrivals };
  }

  const late = new Promise((_, reject) =>
    setTimeout(() => reject(new Error(`no result in ${timeout / 1000} s`)), timeout),
  );
  try {
    return await Promise.race([run(), late]);
  } catch (error) {
    return { error: String(errors[0] || error.message).trim() };
  }
}
