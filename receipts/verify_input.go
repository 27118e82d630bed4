package receipts

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/waybill-proxy/waybill/receipts/durable"
)

const (
	// maxLineBytes has room for the largest record and its proof.
	maxLineBytes = 2 * durable.MaxFrameBytes
	// maxWrapping is how many times an event may have been put in a JSON string.
	maxWrapping = 3
)

// lenient takes what other programs write. Nothing is trusted for being valid JSON.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// read passes each line or token of an export to the audit. It reads the lines
// of `receipts export` directly, until it meets something else.
func (v *exportAudit) read(ctx context.Context, export io.Reader) error {
	text := transform.NewReader(bufio.NewReaderSize(export, 128<<10), unicode.BOMOverride(transform.Nop))
	in := bufio.NewReaderSize(text, maxLineBytes)
	if start, _ := in.Peek(64); len(bytes.TrimSpace(start)) > 0 && bytes.IndexByte([]byte(`{["`), bytes.TrimSpace(start)[0]) < 0 {
		return v.readText(ctx, in)
	}
	for n := 1; ctx.Err() == nil; n++ {
		line, err := in.ReadSlice('\n')
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
		if err != nil || !bytes.HasPrefix(line, []byte(`{"v":`)) || v.line(bytes.TrimRight(line, "\r\n")) != nil {
			return v.readValues(ctx, io.MultiReader(bytes.NewReader(bytes.Clone(line)), in), n)
		}
	}
	return ctx.Err()
}

// readText reads a file such as a syslog daemon writes: each event follows a
// header on its line, among the lines of other programs.
func (v *exportAudit) readText(ctx context.Context, export io.Reader) error {
	lines := bufio.NewScanner(export)
	lines.Buffer(nil, 4*maxLineBytes)
	for n := 1; ctx.Err() == nil && lines.Scan(); n++ {
		line := lines.Bytes()
		if bytes.HasPrefix(line, []byte(`{"v":`)) && survey(line).hasProof {
			return notVerified(fmt.Errorf("line %d is from `receipts export`, but the file starts with other text; remove that, such as a heading or a Markdown fence", n))
		}
		if !bytes.Contains(line, []byte(`"`+TokenField+`"`)) {
			v.skipped++
			continue
		}
		found, err := v.value(line[max(bytes.Index(line, []byte(`{"`)), 0):], 0)
		if err == nil && !found {
			err = errors.New("its event is not JSON, or is cut short")
		}
		if err != nil {
			return notVerified(fmt.Errorf("line %d: %w", n, err))
		}
	}
	return errors.Join(lines.Err(), ctx.Err())
}

// readValues reads JSON values, alone or in arrays, counting them from n.
func (v *exportAudit) readValues(ctx context.Context, export io.Reader, n int) error {
	in := jsontext.NewDecoder(export, lenient...)
	other := 0 // the first entry that is not a line: among lines, it could pass for one
	for ctx.Err() == nil {
		var value jsontext.Value
		var err error
		if kind := in.PeekKind(); kind == '[' || kind == ']' {
			_, err = in.ReadToken()
		} else {
			value, err = in.ReadValue()
		}
		if _, malformed := errors.AsType[*jsontext.SyntacticError](err); malformed {
			return notVerified(fmt.Errorf("entry %d is not JSON, or is cut short: %w", n, err))
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if len(value) == 0 {
			continue
		}
		lines := v.lines
		found, err := v.value(value, 0)
		if v.lines == lines && other == 0 {
			other = n
		}
		if err == nil && v.lines > 0 && other > 0 {
			n, err = other, errors.New("it is not a line of `receipts export`, as others in the file are")
		}
		if err != nil {
			return notVerified(fmt.Errorf("entry %d: %w", n, err))
		}
		if n++; !found {
			v.skipped++
		}
	}
	return ctx.Err()
}

// value verifies what one JSON value carries. An event also holds text that an
// agent chose, which may look like a token. So a token in its own member wins
// over anything else, and strings are only looked into when there is none.
func (v *exportAudit) value(value jsontext.Value, wrapping int) (found bool, err error) {
	c := survey(value)
	if c.bundled != nil {
		return true, v.bundle(value, c.bundled)
	}
	if c.hasProof || len(c.tokens) == 0 && c.hasVersion {
		return true, v.reformattedLine(value)
	}
	if len(c.tokens) == 0 && wrapping < maxWrapping {
		for _, text := range c.wrapped {
			inner, err := v.value(jsontext.Value(text), wrapping+1)
			if found = found || inner; err != nil {
				return true, err
			}
		}
	}
	if len(c.tokens) == 0 && !found {
		c.tokens = c.strays
	}
	for _, text := range c.tokens {
		if err := v.token(text); err != nil {
			return true, err
		}
	}
	return found || len(c.tokens) > 0, nil
}

// bundle checks an object that lists its records at the top, as a review packet
// does. The rest of it holds agents' values, which are not searched for tokens.
func (v *exportAudit) bundle(object jsontext.Value, tokens []string) error {
	for _, text := range tokens {
		if err := v.token(text); err != nil {
			return err
		}
	}
	if v.Bundle == nil {
		return nil
	}
	return v.Bundle(object)
}

// reformattedLine checks a line that may have been indented or escaped anew.
func (v *exportAudit) reformattedLine(value jsontext.Value) error {
	if plain := value.Clone(); plain.Format() == nil && len(plain) != len(value) {
		value = plain
	}
	return v.line(value)
}

// contents is what survey finds in a JSON value.
type contents struct {
	tokens  []string // the strings of each member named for TokenField
	bundled []string // those of signed_records, at the top
	wrapped []string // JSON within strings that mention TokenField
	strays  []string // tokens under any other name
	// Either member at the top marks a line of `receipts export`, even a damaged one.
	hasVersion, hasProof bool
}

func survey(value jsontext.Value) (c contents) {
	in := jsontext.NewDecoder(bytes.NewBuffer(value), lenient...)
	var name, top string
	wanted := false // the next strings, until another member, are tokens
	for {
		token, err := in.ReadToken()
		if err != nil {
			return c
		}
		if token.Kind() != '"' {
			wanted = wanted && token.Kind() != '}' && token.Kind() != ']'
			continue
		}
		text := token.String()
		switch kind, position := in.StackIndex(in.StackDepth()); {
		case kind == '{' && position%2 == 1:
			name = text
			if in.StackDepth() == 1 {
				top = name
				c.hasVersion, c.hasProof = c.hasVersion || name == "v", c.hasProof || name == "proof"
			}
			// OTLP writes a member as {"key": NAME, "value": {"stringValue": TEXT}}.
			wanted = strings.Contains(name, TokenField) || wanted && (name == "value" || name == "stringValue")
		case top == TokenField+"s":
			c.bundled = append(c.bundled, text)
		case wanted:
			c.tokens = append(c.tokens, text)
		case name == "key" && strings.HasSuffix(text, TokenField):
			wanted = true
		case strings.HasPrefix(text, tokenPrefix):
			c.strays = append(c.strays, text)
		case strings.Contains(text, TokenField) && strings.Contains(text, "{"):
			c.wrapped = append(c.wrapped, text[strings.Index(text, "{"):])
		}
	}
}
