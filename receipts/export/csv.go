package export

import (
	"encoding/csv"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/waybill-proxy/waybill/receipts"
)

var csvColumns = []string{
	"index", "time", "kind", "id", "node", "run_id", "task_id", "principal", "tenant", "client_address",
	"server", "tool", "binding_version", "policy_version", "policy_digest",
	"requested_origin", "resolved_addresses", "connected_address", "tls_spki_sha256", "proxy_route", "inspection",
	"redirects_observed", "proposed_host", "method", "path", "status", "body_sent", "body_sha256", "bytes_sent", "bytes_received",
	"boundary_result", "decision", "reason", "outcome",
}

// WriteCSV writes a heading and a row for each record. The last column holds,
// as JSON, the members that have no column. The rows carry no proof.
func WriteCSV(w io.Writer, records iter.Seq2[receipts.Proven, error]) error {
	row := append(append([]string(nil), csvColumns...), "other")
	columns := map[string]int{}
	for i, name := range csvColumns {
		columns[name] = i
	}
	out := csv.NewWriter(w)
	if err := out.Write(row); err != nil {
		return err
	}
	var other object
	for p, err := range records {
		if err != nil {
			return err
		}
		clear(row)
		other = append(other[:0], '{')
		for name, value := range p.Members() {
			if i, ok := columns[string(name)]; !ok {
				other = other.value(string(name), value)
			} else if row[i], err = cell(value); err != nil {
				return fmt.Errorf("record %d: %w", p.Index, err)
			}
		}
		other = other.close()
		row[len(row)-1] = inert(string(other[:len(other)-1]))
		if err := out.Write(row); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}

func cell(value jsontext.Value) (string, error) {
	switch value.Kind() {
	case '"':
		plain, err := jsontext.AppendUnquote(nil, value)
		return inert(string(plain)), err
	case '[':
		var items []string
		err := json.Unmarshal(value, &items)
		return inert(strings.Join(items, " ")), err
	}
	return string(value), nil
}

var (
	// A formula may start a cell. Where the list separator is a semicolon, or a
	// paste splits at tabs, a cell also starts in the middle of a field.
	formula = regexp.MustCompile(`(^|[;\t\r\n])([\p{Z}"]*[=+\-@＝＋－＠])`)
	control = regexp.MustCompile(`[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]`)
)

// inert returns text so that a spreadsheet neither runs it nor rounds it, and a
// terminal only shows it.
func inert(text string) string {
	if isRounded(text) {
		return "'" + text
	}
	if isPlain(text) {
		return text
	}
	text = control.ReplaceAllStringFunc(text, func(c string) string { return fmt.Sprintf(`\u%04x`, []rune(c)[0]) })
	if text = formula.ReplaceAllString(text, "$1'$2"); text[0] == '\t' || text[0] == '\r' {
		return "'" + text
	}
	return text
}

// isPlain spares nearly every cell the regular expressions.
func isPlain(text string) bool {
	return text == "" || !strings.Contains(` "=+-@`, text[:1]) &&
		!strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == ';' })
}

// isRounded reports whether text reads as a number that is spelled otherwise, as 007 and 1e5 do.
func isRounded(text string) bool {
	if strings.Trim(text, "0123456789.eE") != "" {
		return false
	}
	number, err := strconv.ParseFloat(text, 64)
	return err == nil && strconv.FormatFloat(number, 'g', 15, 64) != text
}
