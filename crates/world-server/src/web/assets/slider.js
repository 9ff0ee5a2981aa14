// Each stop of a slider is a world that the server played and drew. Moving it only chooses which is shown.
document.addEventListener("input", ({ target: slider }) => {
  if (slider.type !== "range") return;
  const worlds = slider.closest(".worlds");
  for (const part of worlds.querySelectorAll("[data-stop]")) {
    part.toggleAttribute("hidden", part.dataset.stop !== slider.value);
  }
  const shown = [...worlds.querySelectorAll("span[data-stop]:not([hidden])")];
  slider.setAttribute("aria-valuetext", shown.reverse().map((part) => part.textContent).join(": "));
});
