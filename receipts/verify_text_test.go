package receipts

import (
	"strings"
	"testing"
)

func TestASyslogDaemonsOwnFileVerifies(t *testing.T) {
	l := newLog(t, Options{})
	fill(t, l, "", 2)
	file := "Jan 31 09:00:00 relay cron[7]: {\"other\":1} ran\n\n"
	for _, p := range must(l.Next(t.Context(), 0, 4)) {
		file += "2030-01-31T09:00:01.000001Z node waybill " + event(p.Token()) + "\r\n"
	}
	verify := func(file string) (Report, error) {
		return VerifyExport(t.Context(), strings.NewReader(file), VerifyOptions{Keys: l.Keys(), Checkpoint: must(l.Checkpoint()).Note})
	}
	verified(t, 4, true)(verify(file))
	refused(t, "line 6")(verify(file[:len(file)-100]))
	refused(t, "line 7: its event is not JSON")(verify(file + `node waybill {"signed_record":"waybill1.p.eyJ2`))
	refused(t, "line 3")(verify(strings.Replace(file, ".eyJ2Ijox", ".eyJ2Ijow", 1)))
	refused(t, "no signed record")(verify("index,time\n1,2030-01-31\n"))
}

func TestAPastedExportAndCheckpoint(t *testing.T) {
	l := newLog(t, Options{})
	fill(t, l, "", 2)
	export, held := strings.Join(exported(t, l, Query{}), ""), must(l.Checkpoint()).Note
	for _, end := range []string{"  \n", "\r", "\r\n\t"} {
		verified(t, 4, true)(verifyText(t, VerifyOptions{Keys: l.Keys(), Checkpoint: strings.ReplaceAll(held, "\n", end)}, export))
	}
	refused(t, "starts with other text")(verifyText(t, VerifyOptions{Keys: l.Keys()}, "```json\n"+export+"```\n"))
}
