// Package notify announces new reviews to a webhook, in the form that Slack's
// incoming webhooks take. It is given log records, which hold no arguments.
package notify

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/waybill-proxy/waybill/proxy/node"
	"github.com/waybill-proxy/waybill/proxy/visible"
	"github.com/waybill-proxy/waybill/receipts"
)

const (
	// pace is the least time between two messages, which is Slack's limit.
	pace = time.Second
	// attempts at one message are made, with pauses that double from pace.
	attempts = 6
	// maxLines reviews are named in one message, and the rest counted.
	maxLines = 20
	// maxWaiting reviews wait for a message. Past that they are only in `review list`.
	maxWaiting = 4096
	maxName    = 100
)

// Webhook is the node.Service that makes the announcements.
func Webhook(n *node.Node) error {
	waiting := make(chan string, maxWaiting)
	n.Log.Observe(func(r *receipts.Record) {
		if r.Kind == receipts.KindReviewOpened && n.Proxy.Policy().Review.Webhook != "" {
			select {
			case waiting <- describe(r):
			default:
			}
		}
	})
	n.Go(func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case first := <-waiting:
				announce(ctx, n, message(first, waiting))
			}
		}
	})
	return nil
}

// slackText keeps a name from becoming a mention or a link.
var slackText = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

func describe(r *receipts.Record) string {
	name := func(s string) string { return slackText.Replace(fmt.Sprintf("%.*s", maxName, visible.Line(s))) }
	subject := name(r.Server)
	if r.Tool != "" {
		subject = name(r.Tool) + " on " + subject
	}
	return fmt.Sprintf("%s review of %s, for %s: waybill review show %s", r.Review.Kind, subject, name(r.Principal), r.Review.ID)
}

func message(first string, waiting <-chan string) string {
	lines, more := []string{"Waybill is waiting for a decision.", first}, len(waiting)
	for range more {
		if line := <-waiting; len(lines) <= maxLines {
			lines, more = append(lines, line), more-1
		}
	}
	if more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more: waybill review list", more))
	}
	return strings.Join(lines, "\n")
}

func announce(ctx context.Context, n *node.Node, text string) {
	client := n.HTTPClient()
	defer client.CloseIdleConnections()
	for attempt := range attempts {
		address := n.Proxy.Policy().Review.Webhook
		if address == "" {
			return
		}
		again, err := post(ctx, client, address, text)
		if err != nil {
			n.Logger.Warn().Err(err).Msg("the review webhook failed; `waybill review list` shows what is waiting")
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pace << attempt):
		}
		if !again {
			return
		}
	}
}

func post(ctx context.Context, client *http.Client, address, text string) (again bool, err error) {
	body, err := json.Marshal(struct {
		Text        string `json:"text"`
		Markdown    bool   `json:"mrkdwn"`
		UnfurlLinks bool   `json:"unfurl_links"`
		UnfurlMedia bool   `json:"unfurl_media"`
	}{Text: text})
	if err != nil {
		return false, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	var resp *http.Response
	if err == nil {
		req.Header.Set("Content-Type", "application/json")
		resp, err = client.Do(req)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return true, failed.Err // without the URL, which is the secret
	} else if err != nil {
		return false, err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 == 2 {
		return false, nil
	}
	return resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode >= http.StatusInternalServerError, fmt.Errorf("it answered with status %d", resp.StatusCode)
}
