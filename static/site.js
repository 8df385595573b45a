// Runs before the first paint, so that a chosen theme does not flash. Every page works without it.
const root = document.documentElement;
root.classList.add("js");
try {
  root.dataset.theme = localStorage.theme ?? "";
} catch {
  // Storage is off: the system's theme it is.
}

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  document.dispatchEvent(new Event("theme"));
  localStorage.theme = root.dataset.theme;
}

function watchUpload(file) {
  const [drop, preview, board] = ["drop", "preview", "board"].map((id) => document.getElementById(id));
  const look = () => file.files.length && file.validity.valid && preview.dispatchEvent(new Event("look"));
  const refuse = (text) => {
    preview.replaceChildren(Object.assign(document.createElement("p"), { className: "notice bad", role: "alert", textContent: text }));
  };

  file.addEventListener("change", () => {
    const limit = Number(file.dataset.maxBytes);
    const tooLarge = file.files[0]?.size > limit;
    file.setCustomValidity(tooLarge ? `this file is over the limit of ${Math.floor(limit / 1e6)} MB zipped` : "");
    preview.replaceChildren(); // with the choice that was made for the last file
    if (tooLarge) refuse(file.validationMessage);
    look();
  });
  board.addEventListener("change", look);
  for (const failure of ["htmx:sendError", "htmx:responseError"]) {
    preview.addEventListener(failure, () => refuse("the file could not be read or sent; a folder must be zipped first"));
  }

  // On the whole page, or a near miss would make the browser open the file.
  document.addEventListener("dragover", (event) => {
    event.preventDefault();
    drop.classList.add("over");
  });
  document.addEventListener("dragleave", () => drop.classList.remove("over"));
  document.addEventListener("drop", (event) => {
    drop.classList.remove("over");
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    if (event.dataTransfer.files.length > 1) return refuse("drop one zip at a time");
    file.files = event.dataTransfer.files;
    file.dispatchEvent(new Event("change"));
  });
}

document.addEventListener("DOMContentLoaded", () => {
  document.getElementById("theme").addEventListener("click", switchTheme);
  const file = document.getElementById("file");
  if (file) watchUpload(file);
});
