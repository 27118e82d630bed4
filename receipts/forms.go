package receipts

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"iter"
	"strings"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/waybill-proxy/waybill/receipts/quickjson"
)

// A record leaves the log as a line of JSON, or as a token: one opaque string
// that survives a system which rewrites JSON.
const (
	// TokenField is the JSON member that holds a token in an exported event.
	TokenField  = "signed_record"
	tokenPrefix = "waybill1."

	linePath       = `,"proof":{"path":"`
	lineCheckpoint = `","checkpoint":`
	lineEnd        = `}}`
)

// A form is a kind of token.
type form string

const (
	formProven     form = "p" // a record, its path and its checkpoint
	formAnchor     form = "a" // the same, and bare records next to it depend on it
	formBare       form = "r" // a record and its origin
	formCheckpoint form = "c" // a checkpoint
)

var formParts = map[form]int{formProven: 3, formAnchor: 3, formBare: 2, formCheckpoint: 1}

var (
	lineEncoding  = base64.StdEncoding.Strict()
	tokenEncoding = base64.RawURLEncoding.Strict()
	errBadToken   = errors.New("the signed record is cut short or changed")
	errBadProof   = errors.New("the record has no proof in the form that `receipts export` writes")
)

func pathBytes(path []tlog.Hash) []byte {
	return appendPath(make([]byte, 0, len(path)*tlog.HashSize), path)
}

func appendPath(dst []byte, path []tlog.Hash) []byte {
	for i := range path {
		dst = append(dst, path[i][:]...)
	}
	return dst
}

// AppendLine appends the record with its proof as a last member, and a newline.
func (p Proven) AppendLine(dst []byte) []byte {
	dst = append(append(dst, p.JSON[:len(p.JSON)-1]...), linePath...)
	dst = append(lineEncoding.AppendEncode(dst, pathBytes(p.Path)), lineCheckpoint...)
	return append(quickjson.AppendQuote(dst, p.Checkpoint.Note), lineEnd+"\n"...)
}

// WriteLines writes each record as a line that verifies alone.
func WriteLines(w io.Writer, records iter.Seq2[Proven, error]) error {
	var line []byte
	for p, err := range records {
		if err == nil {
			line = p.AppendLine(line[:0])
			_, err = w.Write(line)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// splitProof returns the parts of the proof that ends a line, still encoded.
func splitProof(proof []byte) (path, quotedNote []byte, err error) {
	proof, begins := bytes.CutPrefix(proof, []byte(linePath))
	proof, ends := bytes.CutSuffix(proof, []byte(lineEnd))
	path, quotedNote, found := bytes.Cut(proof, []byte(lineCheckpoint))
	if !begins || !ends || !found {
		return nil, nil, errBadProof
	}
	return path, quotedNote, nil
}

func token(f form, parts ...[]byte) string { return string(appendToken(nil, f, parts...)) }

func appendToken(dst []byte, f form, parts ...[]byte) []byte {
	dst = append(append(dst, tokenPrefix...), f...)
	for _, part := range parts {
		dst = tokenEncoding.AppendEncode(append(dst, '.'), part)
	}
	return dst
}

func parseToken(text string) (f form, parts [][]byte, err error) {
	text, ok := strings.CutPrefix(text, tokenPrefix)
	fields := strings.SplitN(text, ".", 5)
	f = form(fields[0])
	if want, known := formParts[f]; !ok || !known || len(fields)-1 != want {
		return f, nil, errBadToken
	}
	for _, field := range fields[1:] {
		part, err := tokenEncoding.DecodeString(field)
		if err != nil {
			return f, nil, errBadToken
		}
		parts = append(parts, part)
	}
	return f, parts, nil
}

// Token returns the record and its proof as one string that verifies alone.
func (p Proven) Token() string { return string(p.AppendToken(nil)) }

// AppendToken appends what Token returns.
func (p Proven) AppendToken(dst []byte) []byte { return p.appendToken(dst, formProven) }

func (p Proven) appendToken(dst []byte, f form) []byte {
	var space [64 * tlog.HashSize]byte
	return appendToken(dst, f, p.JSON, appendPath(space[:0], p.Path), []byte(p.Checkpoint.Note))
}

// Token returns the checkpoint as one string.
func (c *Checkpoint) Token() string { return token(formCheckpoint, []byte(c.Note)) }

// AppendCompactToken appends the token for batch[i], in a batch from Next. Only the
// first and the last carry a proof. The others verify only if all are there.
func AppendCompactToken(dst []byte, batch []Proven, i int) []byte {
	if i == 0 || i == len(batch)-1 {
		return batch[i].appendToken(dst, formAnchor)
	}
	return appendToken(dst, formBare, batch[i].JSON, []byte(batch[i].Checkpoint.Origin))
}

// TokenRecord decodes the record in a token. It verifies nothing.
func TokenRecord(token string) (*Record, error) {
	form, parts, err := parseToken(token)
	if err != nil || form == formCheckpoint {
		return nil, errBadToken
	}
	return Entry{JSON: parts[0]}.Record()
}
