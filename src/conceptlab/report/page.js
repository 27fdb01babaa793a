// Marks the tables that scroll sideways, and opens every section for printing.
const overflowObserver = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    target.parentElement.classList.toggle("overflows", target.scrollWidth > target.clientWidth + 3);
  }
});
document.querySelectorAll(".scroll").forEach((region) => overflowObserver.observe(region));

addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not([open])");
  closed.forEach((section) => (section.open = true));
  addEventListener("afterprint", () => closed.forEach((section) => (section.open = false)), { once: true });
});
