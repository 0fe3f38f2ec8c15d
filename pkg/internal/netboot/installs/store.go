package installs

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/netboot/pxe"
)

const storeVersion = "1"

// The buckets, whose values are JSON. meta holds the version and the last good inventory.
const (
	metaBucket    = "meta"
	machineBucket = "machines"
	unknownBucket = "unknown"
	leaseBucket   = "leases"

	versionKey   = "version"
	inventoryKey = "inventory"
)

// ErrInUse means that another program has the state open.
var ErrInUse = problem.New("another 'imgbuild serve' is running for this cluster", "use that one, or stop it")

type store struct {
	db *bbolt.DB
	// flushing keeps an older state from being written after a newer one.
	flushing sync.Mutex
}

// changes are what has yet to be stored.
type changes struct {
	machines, unknownMachines []string
	entries                   []Entry
}

// row is one value to store, or with no text to delete.
type row struct {
	bucket, key string
	text        []byte
}

func newRow[T any](bucket, key string, value *T) row {
	if value == nil {
		return row{bucket: bucket, key: key}
	}
	text, _ := json.Marshal(value) // These types hold nothing that could fail.
	return row{bucket, key, text}
}

func openStore(path string) (*store, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, ErrInUse
	} else if err != nil {
		return nil, problem.Errorf("cannot open the server's state in %s: %w", path, err).WithRemedy("if it is damaged, move it away")
	}
	return &store{db: db}, nil
}

func (s *store) load(records map[string]*record, unknownMachines map[string]*unknownMachine) (entries []Entry, err error) {
	err = s.db.Update(func(tx *bbolt.Tx) error {
		meta, err := tx.CreateBucketIfNotExists([]byte(metaBucket))
		if err != nil {
			return err
		}
		if version := meta.Get([]byte(versionKey)); version != nil && string(version) != storeVersion {
			return problem.Errorf("it has format version %.20s and this release reads version %s", version, storeVersion).
				WithRemedy("use the release that wrote it")
		}
		if text := meta.Get([]byte(inventoryKey)); text != nil {
			err = json.Unmarshal(text, &entries)
		}
		return errors.Join(err, meta.Put([]byte(versionKey), []byte(storeVersion)), readBucket(tx, machineBucket, records),
			readBucket(tx, unknownBucket, unknownMachines))
	})
	return entries, err
}

func readBucket[T any](tx *bbolt.Tx, name string, into map[string]*T) error {
	bucket := tx.Bucket([]byte(name))
	if bucket == nil {
		return nil
	}
	return bucket.ForEach(func(key, text []byte) error {
		into[string(key)] = new(T)
		return json.Unmarshal(text, into[string(key)])
	})
}

func (s *store) write(rows ...row) error {
	return s.db.Update(func(tx *bbolt.Tx) error {
		for _, row := range rows {
			bucket, err := tx.CreateBucketIfNotExists([]byte(row.bucket))
			if err == nil && row.text == nil {
				err = bucket.Delete([]byte(row.key))
			} else if err == nil {
				err = bucket.Put([]byte(row.key), row.text)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *Rollout) touch(name string) {
	r.dirty.machines, r.tally = append(r.dirty.machines, name), tally{}
}

// Flush stores every change so far. Callers that come together share one write.
func (r *Rollout) Flush() error {
	r.store.flushing.Lock()
	defer r.store.flushing.Unlock()
	r.mutex.Lock()
	dirty := r.dirty
	r.dirty = changes{}
	var rows []row
	dirty.machines = slices.Compact(slices.Sorted(slices.Values(dirty.machines)))
	dirty.unknownMachines = slices.Compact(slices.Sorted(slices.Values(dirty.unknownMachines)))
	for _, name := range dirty.machines {
		rows = append(rows, newRow(machineBucket, name, r.records[name]))
	}
	for _, mac := range dirty.unknownMachines {
		rows = append(rows, newRow(unknownBucket, mac, r.unknownMachines[mac]))
	}
	r.mutex.Unlock()
	if dirty.entries != nil {
		rows = append(rows, newRow(metaBucket, inventoryKey, &dirty.entries))
	}
	if rows == nil {
		return nil
	}
	err := r.store.write(rows...)
	if err != nil {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		r.dirty.machines, r.dirty.unknownMachines = append(r.dirty.machines, dirty.machines...), append(r.dirty.unknownMachines, dirty.unknownMachines...)
		if r.dirty.entries == nil {
			r.dirty.entries = dirty.entries
		}
		return fmt.Errorf("cannot store the server's state: %w", err)
	}
	return nil
}

// Close flushes, and unlocks the file.
func (r *Rollout) Close() error { return errors.Join(r.Flush(), r.store.db.Close()) }

// Leases returns the leases that SaveLease has stored.
func (r *Rollout) Leases() (map[netip.Addr]pxe.Lease, error) {
	stored, leases := map[string]*pxe.Lease{}, map[netip.Addr]pxe.Lease{}
	err := r.store.db.View(func(tx *bbolt.Tx) error { return readBucket(tx, leaseBucket, stored) })
	for key, lease := range stored {
		if address, err := netip.ParseAddr(key); err == nil {
			leases[address] = *lease
		}
	}
	return leases, err
}

// SaveLease returns once it is stored.
func (r *Rollout) SaveLease(address netip.Addr, lease pxe.Lease) error {
	return r.store.write(newRow(leaseBucket, address.String(), &lease))
}
