// What a reader could not read in a laid-out page: text that is cut off, overlaps or breaks mid-word.
function layoutFaults(page, width) {
  const SLACK = 1; // pixels of rounding
  const LONGEST_NAME = 32; // characters: a longer one may not fit a phone, and has to break
  const faults = [], placed = [];
  const rects = (node, start, end) => {
    const range = page.createRange();
    range.setStart(node, start);
    range.setEnd(node, end);
    return [...range.getClientRects()].filter(rect => rect.width > 0);
  };
  const isBox = element => element.tagName === "svg" ||
    !(element.ownerSVGElement || getComputedStyle(element).display === "inline");

  if (page.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");
  const texts = page.createTreeWalker(page.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const node = texts.currentNode, parent = node.parentElement, text = node.data.trim().slice(0, 40);
    if (!text) continue;
    if (!parent.checkVisibility()) {
      if (parent.closest("td, pre, .driver")) faults.push(`hidden: ${text}`);
      continue;
    }
    // Spaces may hang past the end of a line, so only what lies between them counts.
    for (const run of node.data.matchAll(/\S+/g)) {
      const words = run[0].length > LONGEST_NAME ? [] : run[0].matchAll(/--[\w-]+|[\w.,]+/g);
      for (const word of words) {
        const start = run.index + word.index, parts = rects(node, start, start + word[0].length);
        if (parts.some(part => Math.abs(part.top - parts[0].top) > part.height / 2)) {
          faults.push(`broken: ${word[0]}`);
        }
      }
      for (const rect of rects(node, run.index, run.index + run[0].length)) {
        for (let box = parent; box; box = box.parentElement) {
          const frame = box.getBoundingClientRect();
          const beyond = Math.max(frame.left - rect.left, rect.right - frame.right,
            frame.top - rect.top, rect.bottom - frame.bottom);
          if (isBox(box) && beyond > SLACK) faults.push(`outside its ${box.tagName}: ${text}`);
        }
        placed.push({ rect, node, text });
      }
    }
  }
  placed.sort((a, b) => a.rect.top - b.rect.top);
  placed.forEach((a, index) => {
    for (let b; (b = placed[++index]) && b.rect.top < a.rect.bottom - SLACK;) {
      const shared = Math.min(a.rect.right, b.rect.right) - Math.max(a.rect.left, b.rect.left);
      if (a.node !== b.node && shared > SLACK) faults.push(`overlap: ${a.text} and ${b.text}`);
    }
  });
  return [...new Set(faults)];
}

addEventListener("load", () => {
  const faults = {};
  for (const frame of document.querySelectorAll("iframe")) {
    faults[frame.name] = layoutFaults(frame.contentDocument, frame.clientWidth);
  }
  document.body.textContent = JSON.stringify(faults);
});
