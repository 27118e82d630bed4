package main

import (
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

func TestALongListIsShownWholeOnFewLines(t *testing.T) {
	value := `{"a":1,"b":"x","ids":[` + strings.Repeat(`"cus-0001",`, 239) + `"last"],"more":[1,{"c":2}]}`
	out := printed(app{}, func(a *app) { a.document("Request", jsontext.Value(value)) })
	if got := strings.Join(strings.Fields(out), ""); got != "Request"+value {
		t.Errorf("the value changed: %s", got)
	}
	if strings.Count(out, "\n") > 50 || !strings.Contains(out, "\"a\": 1,\n") {
		t.Errorf("want the list filled, and a line for each field:\n%s", out)
	}
}
