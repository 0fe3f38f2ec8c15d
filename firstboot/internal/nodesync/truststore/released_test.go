package truststore

import (
	"context"
	"errors"
	"testing"

	"imgbuild/internal/osimage/distro"
	"imgbuild/internal/testutil/released"
)

func TestReleasedRecordIsTakenAsUpToDate(t *testing.T) {
	store := Store{Distro: distro.Of(distro.Debian), Root: released.Copy(t, "worker"),
		Run: func(context.Context, string, ...string) (string, error) {
			return "", errors.New("the store is rebuilt")
		}}
	if err := store.Sync(t.Context(), string(released.Read(t, "cluster/ca.crt"))); err != nil {
		t.Error(err)
	}
}
