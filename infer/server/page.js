const MOST_AT_ONCE = 6; // as many as a browser sends to one server
const waiting = [];
let sending = 0;

const byId = (id) => document.getElementById(id);

function addFiles(files) {
  byId("cards").prepend(...[...files].map(newCard));
}

function newCard(file) {
  const card = byId("card").content.firstElementChild.cloneNode(true);
  const image = card.querySelector("img");
  image.src = URL.createObjectURL(file);
  image.addEventListener("error", () => image.remove()); // browsers show fewer formats than the server reads
  card.querySelector(".file").textContent = file.name;
  card.querySelector(".again").addEventListener("click", () => enqueue(card, file));
  enqueue(card, file);
  return card;
}

function enqueue(card, file) {
  if (card.className === "waiting") return;
  show(card, "waiting", "Captioning…");
  waiting.push({ card, request: requestFor(file) });
  sendWaiting();
}

function requestFor(file) {
  const form = new FormData();
  form.append("image", file);
  form.append("confidence", byId("confidence").checked);
  for (const input of document.querySelectorAll(".context")) form.append("context", `${input.name}=${input.value}`);
  const headers = byId("key") ? { Authorization: `Bearer ${byId("key").value.trim()}` } : {};
  return { method: "POST", body: form, headers };
}

async function sendWaiting() {
  if (sending >= MOST_AT_ONCE) return;
  sending += 1;
  while (waiting.length) {
    const { card, request } = waiting.shift();
    try {
      const answer = await send(request);
      if (answer.error) show(card, "failed", explain(answer.error));
      else show(card, "done", answer.caption, answer);
    } catch {
      show(card, "failed", "The server did not answer. Check that it is running, and press Again.");
    }
  }
  sending -= 1;
}

async function send(request) {
  for (;;) {
    const response = await fetch("caption", request);
    if (response.status !== 429) return response.json();
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

function explain(error) {
  return error.code === "invalid_api_key" ? "Enter the right API key above, and press Again." : error.message;
}

function show(card, state, text, { confidence, notes = [] } = {}) {
  card.className = state;
  card.querySelector(".caption").textContent = text;
  card.querySelector(".notes").textContent = notes.join(" ");
  card.querySelector(".confidence").textContent = confidence === undefined ? "" : `confidence ${confidence.toFixed(2)}`;
}

byId("files").addEventListener("change", (event) => {
  addFiles(event.target.files);
  event.target.value = ""; // so that the same file can be chosen again
});
addEventListener("paste", (event) => addFiles(event.clipboardData.files));
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  addFiles(event.dataTransfer.files);
});
