package receipts

import (
	"fmt"
	"reflect"
	"strconv"
	"time"

	"github.com/waybill-proxy/waybill/receipts/durable"
	"github.com/waybill-proxy/waybill/receipts/quickjson"
)

// A record is encoded in two parts. Its body is written by the caller of Append.
// Its head holds what depends on its place in the log, and is the writer's.
var bodies = quickjson.For[Record](nil, "V", "Kind", "ID", "Index", "Time", "Node", "RunSeq")

const (
	// maxRecordBytes bounds a record's body. A frame of the journal has room for a head too.
	maxRecordBytes = durable.MaxAppendBytes
	// maxNameBytes bounds a kind, an id and a node's name, which go in the head.
	maxNameBytes = 255
)

// escaped returns s as it stands between the quotes in a record.
func escaped(s string) []byte {
	quoted := quickjson.AppendQuote(nil, s)
	return quoted[1 : len(quoted)-1]
}

func appendBody(dst []byte, r *Record) (_ []byte, err error) {
	if dst, err = bodies.AppendMembers(dst, r); err != nil {
		return dst, fmt.Errorf("encode a %s record: %w", r.Kind, err)
	}
	if len(dst) > maxRecordBytes || max(len(r.Kind), len(r.ID), len(r.ReceiptID)) > maxNameBytes {
		return dst, fmt.Errorf("a record of %d bytes is past the limit of 1 MiB, or of %d bytes for an id", len(dst), maxNameBytes)
	}
	return append(dst, "}\n"...), nil
}

func appendHead(dst []byte, r *Record) []byte {
	dst = strconv.AppendInt(append(dst, `{"v":`...), int64(r.V), 10)
	dst = quickjson.AppendQuote(append(dst, `,"kind":`...), r.Kind)
	dst = quickjson.AppendQuote(append(dst, `,"id":`...), r.ID)
	dst = strconv.AppendInt(append(dst, `,"index":`...), r.Index, 10)
	// Six digits of fraction, always, so that times sort as text.
	dst = r.Time.AppendFormat(append(dst, `,"time":"`...), time.RFC3339)
	point := len(dst) - 1
	dst = strconv.AppendInt(dst[:point], int64(1e6+r.Time.Nanosecond()/1e3), 10)
	dst[point] = '.'
	dst = quickjson.AppendQuote(append(dst, `Z","node":`...), r.Node)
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
	for _, v := range reflect.ValueOf(r).Elem().Fields() {
		switch kind := v.Kind(); {
		case kind == reflect.String:
			v.SetString(v.String()[:min(v.Len(), maxNameBytes)])
		case kind == reflect.Slice || kind == reflect.Map || kind == reflect.Pointer && v.Type().Elem().Kind() == reflect.Struct:
			v.SetZero()
		}
	}
	r.Abridged = true
}
