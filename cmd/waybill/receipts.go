package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/waybill-proxy/waybill/proxy/admin"
	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/policy"
	"github.com/waybill-proxy/waybill/receipts"
)

func init() {
	register(newReceipts)
	registerService(node.Retain)
}

func newReceipts(a *app) *cobra.Command {
	return group("receipts", "Read, export and verify the signed log",
		newReceiptsList(a), newReceiptsShow(a), newReceiptsTail(a), newReceiptsExport(a),
		newReceiptsVerify(a), newReceiptsKey(a), newReceiptsCheckpoint(a),
		newReceiptsStatus(a), newReceiptsRotateKey(a), newReceiptsBackup(a), newReceiptsRestore(a))
}

// selectFlags adds the flags that select records, which fill in q.
func selectFlags(cmd *cobra.Command, q *receipts.Query) {
	flags := cmd.Flags()
	flags.Func("run", "only the records of the run with this `ID`", nonEmpty(&q.Run))
	flags.Func("host", "only requests for this `HOST`, or redirected to it", func(text string) error {
		host, err := policy.ParseHost(text)
		q.Host = string(host)
		return err
	})
	flags.Func("since", "only from this `TIME` on: 90m or 7d ago, 2030-01-31, or 2030-01-31T09:00:00Z", moment(&q.Since))
	flags.Func("until", "only before this `TIME`", moment(&q.Until))
	flags.Func("kind", "only records of this `KIND`, such as receipt, intent or policy_change", func(text string) error {
		if q.Kind = receipts.Kind(text); !slices.Contains(receipts.Kinds, q.Kind) {
			return fmt.Errorf("it must be one of %v", receipts.Kinds)
		}
		return nil
	})
	flags.BoolVar(&q.Blocked, "blocked", false, "only what Waybill refused")
}

// nonEmpty sets a flag that an unset shell variable must not switch off.
func nonEmpty(value *string) func(string) error {
	return func(text string) error {
		if *value = text; text == "" {
			return errors.New("it is empty")
		}
		return nil
	}
}

// parseSpan reads a Go duration, or a number of days such as 7d.
func parseSpan(text string) (time.Duration, error) {
	if days, ok := strings.CutSuffix(text, "d"); ok {
		n, err := strconv.ParseUint(days, 10, 16)
		return time.Duration(n) * 24 * time.Hour, err
	}
	return time.ParseDuration(text)
}

// moment sets a flag to a time, a date in UTC, or so long ago.
func moment(at *time.Time) func(string) error {
	return func(text string) (err error) {
		for _, layout := range []string{time.RFC3339, time.DateOnly} {
			if *at, err = time.Parse(layout, text); err == nil {
				return nil
			}
		}
		ago, err := parseSpan(text)
		if err != nil || ago < 0 {
			return errors.New("write how long ago, as 90m or 7d; a date, as 2030-01-31; or a time with its zone, as 2030-01-31T09:00:00Z")
		}
		*at = time.Now().Add(-ago)
		return nil
	}
}

func newRecordTable(a *app) *table[jsontext.Value] {
	return newTable(a, []string{"TIME", "ID", "PRINCIPAL", "RESULT", "WHAT"}, func(line jsontext.Value) []string {
		r, err := receipts.Entry{JSON: line}.Record()
		if err != nil {
			return []string{"", "", "", "unreadable", err.Error()}
		}
		result, what := string(r.Kind), []string{r.Method, r.RequestedOrigin + r.Path, r.Tool}
		if r.Kind == receipts.KindReceipt {
			result = string(r.Outcome)
		}
		if r.RequestedOrigin == "" {
			what = append(what, r.Server, r.RunID)
		}
		if r.Reason != "" {
			result += ": " + string(r.Reason)
		} else if r.Status != 0 {
			result += fmt.Sprint(": ", r.Status)
		}
		if r.ProposedHost != "" {
			what = append(what, "→", cmp.Or(r.ProposedOrigin, r.ProposedHost))
		}
		if r.Count > 0 {
			what = append(what, fmt.Sprintf("(%d)", r.Count))
		}
		what = slices.DeleteFunc(what, func(part string) bool { return part == "" })
		return []string{r.Time.Format("2006-01-02T15:04:05Z"), string(r.ID), r.Principal, result, strings.Join(what, " ")}
	})
}

func newReceiptsList(a *app) *cobra.Command {
	var q receipts.Query
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the records but intents, oldest first",
		RunE: func(cmd *cobra.Command, _ []string) error {
			t := newRecordTable(a)
			t.empty = "No record matches."
			return t.end(admin.ListReceipts.Each(cmd.Context(), a.client, q, t.add))
		},
	}
	selectFlags(cmd, &q)
	return cmd
}

func newReceiptsShow(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "show ID",
		Short: "Print one record",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			record, err := admin.ShowReceipt.Call(cmd.Context(), a.client, receipts.ID(strings.ToLower(strings.TrimSpace(args[0]))))
			if err == nil && !a.json {
				err = record.Indent(jsontext.WithIndent("  "))
			}
			if err != nil {
				return err
			}
			return show(a, record, func() { a.sayf("%s", block(record)) })
		},
	}
}

func newReceiptsTail(a *app) *cobra.Command {
	var q receipts.Query
	var last uint16
	cmd := &cobra.Command{
		Use:   "tail",
		Short: "List the last records, and then each new one until interrupted",
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, t := cmd.Context(), newRecordTable(a)
			advance := func(line jsontext.Value, by int64) error {
				r, err := receipts.Entry{JSON: line}.Record()
				if err == nil {
					q.From = r.Index + by
				}
				return err
			}
			log, err := admin.DescribeLog.Call(ctx, a.client, admin.None{})
			if q.From = log.Size; err == nil && last > 0 && log.Size > 0 {
				recent := q
				recent.From, recent.Before, recent.Newest, recent.Limit = 0, log.Size, true, int(last)
				err = admin.ListReceipts.Each(ctx, a.client, recent, func(line jsontext.Value) error { return advance(line, 0) })
			}
			// With no server, or across a restart, the answer ends and is asked for again.
			for ; err == nil || errors.Is(err, admin.ErrInterrupted); time.Sleep(300 * time.Millisecond) {
				err = admin.FollowReceipts.Each(ctx, a.client, q, func(line jsontext.Value) error {
					return errors.Join(advance(line, 1), t.add(line), t.flush())
				})
			}
			return err
		},
	}
	selectFlags(cmd, &q)
	cmd.Flags().Uint16VarP(&last, "lines", "n", 10, "start with the last `N` records")
	return cmd
}

func newReceiptsExport(a *app) *cobra.Command {
	req := admin.ExportRequest{Query: receipts.Query{Intents: true}}
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Write records with their proofs to standard output, in log order",
		RunE: func(cmd *cobra.Command, _ []string) error {
			var out io.Writer = a.out
			if a.terminal {
				out = visibleWriter{out}
			}
			meter, empty := newMeter("Exporting"), true
			defer meter.end()
			err := admin.ExportReceipts.Each(cmd.Context(), a.client, req, func(p admin.Piece) error {
				empty = false
				meter.show(p.Progress)
				_, err := out.Write(p.Data)
				return err
			})
			if err == nil && empty {
				a.notef("No record matches.")
			}
			return err
		},
	}
	selectFlags(cmd, &req.Query)
	cmd.Flags().StringVar(&req.Format, "format", "jsonl", "the `FORMAT`: jsonl, whose lines each verify alone; ocsf; or csv")
	return cmd
}
