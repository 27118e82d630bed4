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
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; len(s) >= 8; s = s[8:] {
		w := uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 | uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
		// A high bit is set by a byte that is not ASCII, is below a space, or is made zero.
		if (w|(w-ones*' ')|((w^ones*'"')-ones)|((w^ones*'\\')-ones))&highs != 0 {
			return false
		}
	}
	for i := range len(s) {
		if c := s[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			return false
		}
	}
	return true
}
