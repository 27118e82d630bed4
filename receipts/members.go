package receipts

import "iter"

// Members yields the name and the JSON value of each top-level member of an
// entry from the log, without decoding them. Both point into the entry.
func (e Entry) Members() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for at := 0; ; {
			colon := stringEnd(e.JSON, at+1)
			if colon < 0 {
				return
			}
			name := e.JSON[at+2 : colon-1]
			if at = valueEnd(e.JSON, colon+1); at < 0 || !yield(name, e.JSON[colon+1:at]) {
				return
			}
		}
	}
}
