package receipts

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A record is encoded in two parts. Its body is written by the caller of Append.
// Its head holds what depends on its place in the log, and is the writer's.
var headFields = []string{"V", "Kind", "ID", "Index", "Time", "Node", "RunSeq"}

// maxNameBytes bounds a kind, an id and a node's name, which go in the head.
const maxNameBytes = 255

// A field appends one member of a record's body, with its comma, unless it is absent.
type field func(dst []byte, v reflect.Value) ([]byte, error)

// bodyFields has an encoder for each field of Record, so none can be left out.
// It gives the JSON package's bytes in a fraction of its time.
var bodyFields = func() []field {
	var fields []field
	for f := range reflect.TypeFor[Record]().Fields() {
		if slices.Contains(headFields, f.Name) {
			fields = append(fields, nil)
		} else {
			fields = append(fields, fieldFor(f))
		}
	}
	return fields
}()

func fieldFor(f reflect.StructField) field {
	name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
	if value := quickValue(f.Type); value != nil && options == "omitzero" {
		member := `,"` + name + `":`
		return func(dst []byte, v reflect.Value) ([]byte, error) {
			if v.IsZero() {
				return dst, nil
			}
			return value(append(dst, member...), v), nil
		}
	}
	// Any other field goes through the JSON package, as a struct of its own.
	alone := reflect.StructOf([]reflect.StructField{{Name: f.Name, Type: f.Type, Tag: f.Tag}})
	return func(dst []byte, v reflect.Value) ([]byte, error) {
		if options == "omitzero" && v.IsZero() {
			return dst, nil
		}
		holder := reflect.New(alone)
		holder.Elem().Field(0).Set(v)
		object, err := json.Marshal(holder.Interface(), json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
		if err != nil || len(object) == len("{}") {
			return dst, err
		}
		return append(append(dst, ','), object[1:len(object)-1]...), nil
	}
}

// quickValue returns the encoder of a common type, or nil.
func quickValue(t reflect.Type) func([]byte, reflect.Value) []byte {
	switch {
	case t == reflect.TypeFor[netip.Addr]():
		return func(dst []byte, v reflect.Value) []byte {
			addr, _ := reflect.TypeAssert[*netip.Addr](v.Addr())
			var text [64]byte
			return appendQuoted(dst, addr.AppendTo(text[:0]))
		}
	case reflect.PointerTo(t).NumMethod() > 0: // it may have its own way
		return nil
	case t.Kind() == reflect.String:
		return func(dst []byte, v reflect.Value) []byte { return appendQuoted(dst, v.String()) }
	case t.Kind() == reflect.Bool:
		return func(dst []byte, v reflect.Value) []byte { return strconv.AppendBool(dst, v.Bool()) }
	case t.Kind() == reflect.Int || t.Kind() == reflect.Int64:
		return func(dst []byte, v reflect.Value) []byte { return strconv.AppendInt(dst, v.Int(), 10) }
	case t.Kind() == reflect.Pointer && t.Elem().Kind() != reflect.Pointer:
		if value := quickValue(t.Elem()); value != nil {
			return func(dst []byte, v reflect.Value) []byte { return value(dst, v.Elem()) }
		}
	case t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Pointer:
		if value := quickValue(t.Elem()); value != nil {
			return func(dst []byte, v reflect.Value) []byte {
				dst = append(dst, '[')
				for i := range v.Len() {
					if i > 0 {
						dst = append(dst, ',')
					}
					dst = value(dst, v.Index(i))
				}
				return append(dst, ']')
			}
		}
	}
	return nil
}

// appendQuoted appends a JSON string. Bytes that are not UTF-8 become U+FFFD.
func appendQuoted[Text ~string | ~[]byte](dst []byte, s Text) []byte {
	for i := range len(s) {
		if !plainByte[s[i]] {
			dst, _ = jsontext.AppendQuote(dst, s)
			return dst
		}
	}
	return append(append(append(dst, '"'), s...), '"')
}

// plainByte marks the bytes that stand for themselves in a JSON string.
var plainByte = func() (plain [256]bool) {
	for c := ' '; c <= '~'; c++ {
		plain[c] = c != '"' && c != '\\'
	}
	return plain
}()

// escaped returns s as it stands between the quotes in a record.
func escaped(s string) []byte {
	quoted := appendQuoted(nil, s)
	return quoted[1 : len(quoted)-1]
}

func appendBody(dst []byte, r *Record) (_ []byte, err error) {
	v := reflect.ValueOf(r).Elem()
	for i, field := range bodyFields {
		if field == nil {
			continue
		}
		if dst, err = field(dst, v.Field(i)); err != nil {
			return dst, fmt.Errorf("encode a %s record: %w", r.Kind, err)
		}
	}
	if len(dst) > maxRecordBytes || max(len(r.Kind), len(r.ID), len(r.ReceiptID)) > maxNameBytes {
		return dst, fmt.Errorf("a record of %d bytes is past the limit of 1 MiB, or of %d bytes for an id", len(dst), maxNameBytes)
	}
	return append(dst, "}\n"...), nil
}

func appendHead(dst []byte, r *Record) []byte {
	dst = strconv.AppendInt(append(dst, `{"v":`...), int64(r.V), 10)
	dst = appendQuoted(append(dst, `,"kind":`...), r.Kind)
	dst = appendQuoted(append(dst, `,"id":`...), r.ID)
	dst = strconv.AppendInt(append(dst, `,"index":`...), r.Index, 10)
	// Six digits of fraction, always, so that times sort as text.
	dst = r.Time.AppendFormat(append(dst, `,"time":"`...), time.RFC3339)
	point := len(dst) - 1
	dst = strconv.AppendInt(dst[:point], int64(1e6+r.Time.Nanosecond()/1e3), 10)
	dst[point] = '.'
	dst = appendQuoted(append(dst, `Z","node":`...), r.Node)
	if r.RunSeq != 0 {
		dst = strconv.AppendInt(append(dst, `,"run_seq":`...), r.RunSeq, 10)
	}
	if r.Kind == KindRunEnd {
		dst = strconv.AppendInt(append(dst, `,"count":`...), r.Count, 10)
	}
	return dst
}

// abridge cuts a record that cannot be encoded down to one that can: long text
// is shortened, and nested evidence is dropped.
func abridge(r *Record) {
	for f, v := range reflect.ValueOf(r).Elem().Fields() {
		switch {
		case v.Kind() == reflect.String:
			v.SetString(v.String()[:min(v.Len(), maxNameBytes)])
		case v.Kind() == reflect.Slice || quickValue(f.Type) == nil:
			v.SetZero()
		}
	}
	r.Abridged = true
}
