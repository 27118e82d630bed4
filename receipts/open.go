package receipts

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/waybill-proxy/waybill/receipts/durable"
)

// Create makes an empty log in dir, which should hold nothing else. It fails
// with fs.ErrExist if there is one already.
func Create(dir string, o Options) error {
	o = o.withDefaults()
	f := newFolder(dir, o.Disk)
	lock, err := f.claimEmpty()
	if err != nil {
		return err
	}
	defer lock.Close()
	if o.Node == "" {
		if o.Node, err = os.Hostname(); err != nil {
			return fmt.Errorf("name this node: %w", err)
		}
		// Hosts share names, and one host can have several logs.
		o.Node += "-" + strings.ToLower(rand.Text()[:6])
	}
	if err := f.furnish(o.KeyFile); err != nil {
		return err
	}
	key, err := loadSigner(f.Path(keyName), newOrigin(o.Node))
	if err != nil {
		return err
	}
	// The segment comes last: until it exists there is no log.
	h := header{Format: formatVersion, Origin: key.Name(), Node: o.Node, Keys: []string{key.public}}
	return f.createSegment(h, state{Checkpoint: key.sign(frontier{}).Note}, nil)
}

// claimEmpty makes and locks a folder that holds no log.
func (f folder) claimEmpty() (*durable.FileLock, error) {
	if err := durable.MakeFolder(f.Dir); err != nil {
		return nil, err
	}
	lock, err := f.lock()
	if err != nil {
		return nil, err
	}
	if _, err = f.segments(); errors.Is(err, ErrNoLog) {
		return lock, nil
	}
	lock.Close()
	if err == nil || errors.Is(err, ErrDamaged) {
		err = fmt.Errorf("%s holds a receipt log: %w", f.Dir, fs.ErrExist)
	}
	return nil, err
}

// furnish writes all that a log needs beside its segments.
func (f folder) furnish(keyFile string) error {
	if err := f.installKey(keyFile); err != nil {
		return err
	}
	if err := f.CreateJournal(journalName); err != nil {
		return err
	}
	return f.WriteFile(reserveName, make([]byte, reserveBytes))
}

// Open opens the log in dir for one process. It takes back what a crash left in
// the journal, and closes each intent left open with an unknown outcome.
func Open(dir string, o Options) (*Log, error) { return open(dir, o, false) }

func open(dir string, o Options, restoring bool) (_ *Log, err error) {
	o = o.withDefaults()
	l := &Log{options: o, folder: newFolder(dir, o.Disk), signed: make(chan struct{})}
	if l.lock, err = l.folder.lock(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = l.closeFiles()
		}
	}()
	if err := errors.Join(l.writer.gatherer.Open(), l.store.turns.Open()); err != nil {
		return nil, err
	}
	if err := l.store.load(l.folder, o.SegmentBytes); err != nil {
		return nil, err
	}
	l.options.Node = cmp.Or(o.Node, l.store.header.Node)
	if err := l.adoptKey(restoring); err != nil {
		return nil, err
	}
	unfinished, err := l.replay()
	if err != nil {
		return nil, err
	}

	l.mu.Lock()
	l.ticker = time.AfterFunc(time.Hour, l.tick)
	l.flusher = time.AfterFunc(flushEvery, func() { _ = l.flush() })
	l.mu.Unlock()
	l.writer.signal, l.writer.done = make(chan struct{}, 1), make(chan struct{})
	go l.write()
	for _, r := range unfinished {
		l.AppendLater(r)
	}
	// A full disk must not keep anyone from reading the log. Err reports it.
	_ = l.Flush()
	return l, nil
}

// replay reads the journal, and returns the records that the last process owed.
func (l *Log) replay() ([]*Record, error) {
	var err error
	s, w := &l.store, &l.writer
	l.checkpoint, l.storedEnd = s.checkpoint, s.state.Journal
	if w.journal, err = l.folder.OpenJournal(journalName, durable.Mark{Position: s.state.Journal, Index: s.tree.size}); err != nil {
		return nil, err
	}
	if l.tail, err = w.journal.Replay(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	l.size, l.tailEnd = w.journal.Mark().Index, w.journal.Mark().Position

	carried := newCarry()
	err = s.viewActive(func(tx *bolt.Tx) error {
		return tx.Bucket(intentsBucket).ForEach(func(id, line []byte) error {
			carried.opened[string(id)] = bytes.Clone(line)
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	for line := range lines(l.tail) {
		f, err := scanFacts(line)
		if err != nil {
			return nil, fmt.Errorf("%w: journal: %w", ErrDamaged, err)
		}
		carried.add(&f, line)
	}
	w.runs, w.open = carried.runs, map[ID]string{}

	var owed []*Record
	for line := range maps.Values(carried.opened) {
		intent, err := Entry{JSON: line}.Record()
		if err != nil {
			return nil, err
		}
		w.open[intent.ReceiptID] = intent.RunID
		owed = append(owed, interrupted(intent))
	}
	slices.SortFunc(owed, func(a, b *Record) int { return cmp.Compare(a.Index, b.Index) })
	for _, r := range s.state.Due {
		if !bytes.Contains(l.tail, []byte(r.ID)) {
			owed = append(owed, &r)
		}
	}
	return owed, nil
}

// interrupted turns an intent that nothing closed into its receipt.
func interrupted(r *Record) *Record {
	r.Kind, r.ID, r.ReceiptID = KindReceipt, r.ReceiptID, ""
	r.Outcome, r.Reason = Unknown, ReasonInterrupted
	r.BodySent, r.BytesSent, r.BytesReceived = nil, nil, nil
	return r
}
