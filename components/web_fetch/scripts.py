"""The JavaScript that the browser commands run in a page."""

# innerText knows nothing of shadow trees, so the elements that hold one are walked.
VISIBLE_TEXT = """most => {
    const holders = new Set(), kinds = new Set();
    const kindOf = {A: "links", INPUT: "fields", TEXTAREA: "fields", IMG: "pictures", CANVAS: "pictures",
        VIDEO: "pictures", svg: "pictures", EMBED: "pictures", OBJECT: "pictures"};
    const survey = root => root.querySelectorAll("*").forEach(element => {
        if (kindOf[element.tagName] && element.checkVisibility()) kinds.add(kindOf[element.tagName]);
        if (element.shadowRoot) survey(element.shadowRoot);
        if (element.shadowRoot || element.tagName === "SLOT")
            for (let node = element; node && !holders.has(node); node = node.parentNode ?? node.host) holders.add(node);
    });
    const textOf = node => {
        if (node.nodeType !== Node.ELEMENT_NODE) return node instanceof Text ? node.data.replace(/\\s+/g, " ") : "";
        const {display} = getComputedStyle(node);
        if (display === "none") return "";
        const slotted = node.assignedNodes?.() ?? [];
        const children = slotted.length ? slotted : [...(node.shadowRoot ?? node).childNodes];
        const text = holders.has(node) ? children.map(textOf).join("") : node.innerText ?? node.textContent;
        return /^(inline|contents)/.test(display) && node.tagName !== "BR" ? text : `\\n${text}\\n`;
    };
    survey(document);
    const text = !document.body ? document.documentElement?.textContent ?? ""
        : holders.size ? textOf(document.body).replace(/\\n\\s*\\n/g, "\\n").trim() : document.body.innerText;
    return [text.slice(0, most + 1), document.contentType === "application/pdf" ? ["pdf"] : [...kinds]];
}"""

FOCUSED_ELEMENT = """() => {
    let element = document.activeElement;
    while (element?.shadowRoot?.activeElement) element = element.shadowRoot.activeElement;
    return element;
}"""

# The script's form is found by parsing it, so that it runs once whichever it has.
RUN_SCRIPT = """async ([source, most]) => {
    const AsyncFunction = (async () => {}).constructor;
    const compile = () => {
        try { return new AsyncFunction(`return (${source.replace(/;\\s*$/, "")}\\n)`); } catch {}
        try { (0, eval)(`throw null; ${source}`); } catch (error) { if (!error) return () => (0, eval)(source); }
        return new AsyncFunction(source);
    };
    let value = await compile()();
    if (typeof value === "function" && /^\\s*(async\\b|function\\b|\\(|\\w+\\s*=>)/.test(source)) value = await value();
    const plain = (key, item) =>
        item instanceof Node ? item.outerHTML ?? item.textContent
        : typeof item === "bigint" ? String(item)
        : item?.[Symbol.iterator] && typeof item === "object" ? [...item] : item;
    return (JSON.stringify(value, plain) ?? "null").slice(0, most + 1);
}"""
