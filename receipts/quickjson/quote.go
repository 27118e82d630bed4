package quickjson

import "github.com/go-json-experiment/json/jsontext"

// AppendQuote appends a JSON string. Bytes that are not UTF-8 become U+FFFD.
func AppendQuote[Text ~string | ~[]byte](dst []byte, s Text) []byte {
	if !plain(s) {
		dst, _ = jsontext.AppendQuote(dst, s)
		return dst
	}
	return append(append(append(dst, '"'), s...), '"')
}

// plain reports whether s is ASCII that needs no escape. It tests eight bytes at a time.
func plain[Text ~string | ~[]byte](s Text) bool {
	if len(s) < 8 {
		w := uint64(ones * 'a')
		for i := range len(s) {
			w = w<<8 | uint64(s[i])
		}
		return special(w) == 0
	}
	// The last word may overlap the one before it.
	found := special(word(s[len(s)-8:]))
	for ; len(s) > 8 && found == 0; s = s[8:] {
		found = special(word(s))
	}
	return found == 0
}

const ones, highs = 0x0101010101010101, 0x8080808080808080

// special is not zero if a byte of w is not ASCII, is below a space, or is a quote or a backslash.
func special(w uint64) uint64 {
	return (w | (w - ones*' ') | ((w ^ ones*'"') - ones) | ((w ^ ones*'\\') - ones)) & highs
}

func word[Text ~string | ~[]byte](s Text) uint64 {
	_ = s[7]
	return uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 | uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
}
