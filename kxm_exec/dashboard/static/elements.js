// Elements that load their own content, once they are visible.

const LOG_POLL_MS = 120;
const RETRY_MS = 1000;
const MAX_LOG_BYTES = 256 * 1024;

const visibilityObserver = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.target.setVisible(entry.isIntersecting)),
  { rootMargin: "400px" },
);

/** Calls `load` repeatedly while it is visible, until `isComplete` is set. */
class LazyElement extends HTMLElement {
  #isVisible = false;
  #isLoading = false;
  isComplete = false;

  connectedCallback() {
    visibilityObserver.observe(this);
  }

  disconnectedCallback() {
    visibilityObserver.unobserve(this);
    this.#isVisible = false;
  }

  setVisible(isVisible) {
    this.#isVisible = isVisible;
    this.startLoading();
  }

  async startLoading() {
    if (this.#isLoading) return;
    this.#isLoading = true;
    while (this.#isVisible && !this.isComplete) {
      let delayMs = LOG_POLL_MS;
      try {
        if (!document.hidden && this.checkVisibility()) await this.load();
      } catch {
        this.showError("Cannot load this; retrying…");
        delayMs = RETRY_MS;
      }
      await new Promise((resolve) => setTimeout(resolve, delayMs));
    }
    this.#isLoading = false;
  }

  async fetchSource(query = "") {
    const response = await fetch(this.getAttribute("src") + query);
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    return response;
  }
}

/** HTML that the server rendered, such as a patch. */
class FragmentElement extends LazyElement {
  static observedAttributes = ["src"];

  attributeChangedCallback() {
    this.isComplete = false;
    this.startLoading();
  }

  async load() {
    const source = this.getAttribute("src");
    const html = await (await this.fetchSource()).text();
    if (html !== this.loadedHtml) this.innerHTML = this.loadedHtml = html;
    this.isComplete = source === this.getAttribute("src");
  }

  showError(message) {
    if (!this.loadedHtml) this.firstElementChild.textContent = message;
  }
}

/** A bounded window on a log. It follows the end unless the user has scrolled away from it. */
class LogElement extends LazyElement {
  #pages = [];

  connectedCallback() {
    super.connectedCallback();
    this.output = this.querySelector("pre");
    this.earlierButton = this.querySelector("button");
    this.earlierButton.onclick = () => this.#loadEarlierPage();
  }

  get #isAtEnd() {
    return this.output.scrollHeight - this.output.scrollTop - this.output.clientHeight < 24;
  }

  async load() {
    const offset = this.#pages.at(-1)?.end ?? 0;
    const page = await (await this.fetchSource(`?after=${offset}`)).json();
    const isFollowing = this.#isAtEnd;
    const hasGap = page.start > offset;
    if (!isFollowing && (hasGap || this.#byteCount > MAX_LOG_BYTES)) return;
    this.isComplete = page.complete;
    if (page.end === offset) return;
    if (hasGap) this.#pages.splice(0).forEach(({ node }) => node.remove());
    this.#pages.push({ ...page, node: this.output.appendChild(new Text(page.text)) });
    if (isFollowing) {
      while (this.#pages.length > 1 && this.#byteCount > MAX_LOG_BYTES) {
        this.#pages.shift().node.remove();
      }
      this.output.scrollTop = this.output.scrollHeight;
    }
    this.earlierButton.hidden = this.#pages[0].start === 0;
  }

  showError(message) {
    this.output.dataset.placeholder = message;
  }

  get #byteCount() {
    return this.#pages.length ? this.#pages.at(-1).end - this.#pages[0].start : 0;
  }

  async #loadEarlierPage() {
    const offset = this.#pages[0].start;
    const page = await (await this.fetchSource(`?before=${offset}`)).json();
    if (offset !== this.#pages[0].start) return;
    const node = this.output.insertBefore(new Text(page.text), this.output.firstChild);
    this.#pages.unshift({ ...page, node });
    this.output.scrollTop = 0;
    this.earlierButton.hidden = page.start === 0;
  }
}

customElements.define("kxm-fragment", FragmentElement);
customElements.define("kxm-log", LogElement);
