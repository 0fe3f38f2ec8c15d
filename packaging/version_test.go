package main

import (
	"testing"
	"time"
)

func TestPackageVersion(t *testing.T) {
	for version, want := range map[string]string{
		"v1.2.3":                "1.2.3",
		"v1.2.3-4-g407ac7f":     "1.2.3+4.g407ac7f",
		"1.3.0-rc.1":            "1.3.0~rc.1",
		"v1.3.0-rc1-2-g407ac7f": "1.3.0~rc1+2.g407ac7f",
		"407ac7f":               "0~19700101000000.407ac7f",
		"4071234":               "0~19700101000000.4071234",
		"devel":                 "0~19700101000000.devel",
	} {
		if got := packageVersion(version, time.Unix(0, 0).UTC()); got != want {
			t.Errorf("%s gives %s, want %s", version, got, want)
		}
	}
}
