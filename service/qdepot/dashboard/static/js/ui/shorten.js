// Shortens labels to fit, so that they stay distinct.

const WORD_START = /(?<=[\s_./-])(?![\s_./-])|(?<=[a-z])(?=[A-Z])/;
// A shorter prefix with no marker reads as a misspelling.
const MIN_PREFIX_LENGTH = 5;
const segmenter = new Intl.Segmenter();

const splitCharacters = (text) => Array.from(segmenter.segment(text), ({ segment }) => segment);
const getInitials = (label) => label.split(WORD_START).map((word) => splitCharacters(word)[0]).join("").toUpperCase();

export const getMaxLength = (labels) => Math.max(0, ...labels.map((label) => splitCharacters(label).length));

/** Returns one text of at most `maxLength` characters for each label, or null if none of the strategies keeps them distinct. `marker` replaces what is cut. */
export function shortenLabels(labels, maxLength, marker = "…") {
  if (getMaxLength(labels) <= maxLength) return labels;
  const capacity = maxLength - marker.length;
  const suffixes = dropCommonWords(labels, marker);
  const characters = suffixes.map(splitCharacters);
  const elide = (shorten) => () => characters.map((label) => (label.length <= maxLength ? label.join("") : shorten(label)));
  const prefersInitials = !marker && maxLength < MIN_PREFIX_LENGTH && getMaxLength(suffixes) > maxLength;
  const strategies = [
    ...(prefersInitials ? [() => suffixes.map(getInitials)] : []),
    elide((label) => label.slice(0, capacity).join("") + marker),
    ...(marker ? [] : [() => suffixes.map(getInitials)]),
    elide((label) => [...label.slice(0, capacity >> 1), marker, ...label.slice((capacity >> 1) - capacity)].join("")),
    elide((label) => {
      const start = Math.max(0, findLastDifference(label, characters) - (capacity >> 1));
      return marker + label.slice(start, start + capacity - marker.length).join("") + marker;
    }),
  ];
  for (const strategy of strategies) {
    const texts = strategy();
    if (new Set(texts).size === new Set(labels).size && getMaxLength(texts) <= maxLength) return texts;
  }
  return null;
}

/** Replaces the leading words that all labels share by `marker`. */
function dropCommonWords(labels, marker) {
  const words = labels.map((label) => label.split(WORD_START));
  const count = words[0].findIndex((word, index) => words.some((other) => other[index] !== word || index === other.length - 1));
  return count > 0 && labels.length > 1 ? words.map((label) => marker + label.slice(count).join("")) : labels;
}

/** The length of the longest prefix that `label` shares with another of `labels`. */
const findLastDifference = (label, labels) =>
  Math.max(0, ...labels.map((other) => label.findIndex((character, index) => character !== other[index])));
