package durable_test

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/waybill-proxy/waybill/fixtures/testkit"
	"github.com/waybill-proxy/waybill/receipts/durable"
)

func TestALockEndsEvenIfItsDescriptorWasCopied(t *testing.T) {
	dir := t.TempDir()
	file := testkit.Must(os.Open(dir))(t)
	held := testkit.Must(durable.TryLock(file))(t)
	defer syscall.Close(testkit.Must(syscall.Dup(int(file.Fd())))(t))
	if _, err := durable.TryLock(testkit.Must(os.Open(dir))(t)); !errors.Is(err, durable.ErrLocked) {
		t.Errorf("a second lock: got %v", err)
	}
	testkit.Check(t, held.Close())
	again, err := durable.TryLock(testkit.Must(os.Open(dir))(t))
	testkit.Check(t, err)
	testkit.Check(t, again.Close())
}
