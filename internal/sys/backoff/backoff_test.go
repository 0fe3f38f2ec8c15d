package backoff

import (
	"testing"
	"time"
)

func TestDelaysDoubleUpToTheLimit(t *testing.T) {
	b := Backoff{First: time.Second, Max: 5 * time.Second}
	for _, seconds := range []time.Duration{1, 2, 4, 5, 5} {
		if got, ceiling := b.Next(), seconds*time.Second; got > ceiling || got < ceiling/2 {
			t.Errorf("got %v, want between half of %v and all of it", got, ceiling)
		}
	}
}
