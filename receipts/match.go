package receipts

// Matcher returns a test of whether q selects an entry, which may be of any
// log. It ignores q's order, limit and bounds on the index.
func (q Query) Matcher() func(Entry) (bool, error) {
	f := newFilter(q)
	return func(e Entry) (bool, error) { return f.matches(e.JSON) }
}

// TokenRecord decodes the record in a token. It verifies nothing.
func TokenRecord(token string) (*Record, error) {
	form, parts, err := parseToken(token)
	if err != nil || form == formCheckpoint {
		return nil, errBadToken
	}
	return Entry{JSON: parts[0]}.Record()
}
