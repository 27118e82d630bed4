package receipts

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"time"
)

const idLength = 32

// NewID returns an id that no other record has: in hex, the time in
// milliseconds and then 80 random bits. An id is a name, not a secret.
func NewID() ID {
	var raw [idLength / 2]byte
	binary.BigEndian.PutUint64(raw[:], uint64(time.Now().UnixMilli())<<16|rand.Uint64()>>48)
	binary.BigEndian.PutUint64(raw[8:], rand.Uint64())
	var text [idLength]byte
	hex.Encode(text[:], raw[:])
	return ID(text[:])
}

// idTime returns the Unix time in milliseconds at which NewID made id.
func idTime(id []byte) (int64, bool) {
	var raw [8]byte
	if len(id) != idLength {
		return 0, false
	}
	_, err := hex.Decode(raw[2:], id[:12])
	return int64(binary.BigEndian.Uint64(raw[:])), err == nil
}
