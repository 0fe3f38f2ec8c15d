package tokens

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/api/clusterstate"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func TestOnlyATokenForJoiningCounts(t *testing.T) {
	set := func(key, value string) func(*corev1.Secret) {
		return func(s *corev1.Secret) { s.Data[key] = []byte(value) }
	}
	for name, test := range map[string]struct {
		change func(*corev1.Secret)
		want   bool
	}{
		"without an end":    {func(*corev1.Secret) {}, true},
		"with time left":    {set("expiration", "2026-01-01T12:00:01Z"), true},
		"expired":           {set("expiration", "2026-01-01T13:00:00+01:00"), false},
		"an unreadable end": {set("expiration", "soon"), false},
		"only for signing":  {set("usage-bootstrap-authentication", ""), false},
		"from enrolment":    {set("auth-extra-groups", EnrolledGroup), false},
		"another's ID":      {set("token-id", "zzzzzz"), false},
		"a plain Secret":    {func(s *corev1.Secret) { s.Type = corev1.SecretTypeOpaque }, false},
		"an empty name":     {func(s *corev1.Secret) { s.Annotations = map[string]string{clusterstate.TokenNameAnnotation: ""} }, false},
	} {
		secret := &corev1.Secret{Type: corev1.SecretTypeBootstrapToken, Data: map[string][]byte{
			"token-id": []byte("abcdef"), "usage-bootstrap-authentication": []byte("true"), "auth-extra-groups": []byte("system:bootstrappers:x," + JoinGroup),
		}}
		test.change(secret)
		if (forJoining(secret, "abcdef", noon) != nil) != test.want {
			t.Errorf("%s: want %t", name, test.want)
		}
	}
}

func TestATokenIsHandedOutAgainOnlyWhileFresh(t *testing.T) {
	planned, err := Plan(noon)
	if err != nil || !planned.Expires.Equal(noon.Add(15*time.Minute)) {
		t.Fatal(planned, err)
	}
	// The clock may also have been set back.
	for later, want := range map[time.Duration]bool{0: true, 4 * time.Minute: true, 6 * time.Minute: false, -time.Hour: false} {
		if IsFresh(planned, noon.Add(later)) != want {
			t.Errorf("after %s: want %t", later, want)
		}
	}
	planned.KeyDigest = "used"
	if IsFresh(planned, noon) {
		t.Error("a used token is fresh")
	}
}
