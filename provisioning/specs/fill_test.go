package specs_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// forRandom checks a property of random values. They are made by reflection, so a new
// field is covered the day it is added. The first has every field set, but for functions.
func forRandom[T any](t *testing.T, property func(t *testing.T, value *T)) {
	t.Helper()
	for seed := range uint64(200) {
		var value T
		f := filler{Rand: rand.New(rand.NewPCG(seed, 0)), zeroShare: float64(seed%4) / 4}
		f.fill(reflect.ValueOf(&value).Elem())
		if property(t, &value); t.Failed() {
			t.Fatalf("seed %d", seed)
		}
	}
}

type filler struct {
	*rand.Rand
	zeroShare float64
}

func (f filler) fill(v reflect.Value) {
	switch target := v.Addr().Interface().(type) {
	case *resource.Quantity:
		// The last is too long for an int64, and so is kept behind a pointer.
		*target = resource.MustParse([]string{"0", "250m", "64", "1536Mi", "123456789012345678901"}[f.IntN(5)])
		return
	case *metav1.Time:
		*target = metav1.Unix(1+f.Int64N(1e9), 0)
		return
	}
	switch v.Kind() {
	case reflect.Func:
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int:
		v.SetInt(1 + f.Int64N(1000))
	case reflect.Int64:
		v.SetInt((1 + f.Int64N(1000)) * int64([]time.Duration{1, time.Millisecond, time.Second, time.Minute, time.Hour}[f.IntN(5)]))
	case reflect.String:
		v.SetString(fmt.Sprintf("<é \"%d\">\n", f.IntN(1000)))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		if v.Elem().Kind() == reflect.Struct {
			f.fill(v.Elem())
		} else {
			f.maybeFill(v.Elem())
		}
	case reflect.Struct:
		for _, field := range v.Fields() {
			f.maybeFill(field)
		}
	case reflect.Slice:
		size := 1 + f.IntN(3)
		v.Set(reflect.MakeSlice(v.Type(), size, size))
		for i := range size {
			f.maybeFill(v.Index(i))
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range 1 + f.IntN(3) {
			key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			f.fill(key)
			f.maybeFill(value)
			v.SetMapIndex(key, value)
		}
	default:
		panic("teach fill to make a " + v.Type().String())
	}
}

func (f filler) maybeFill(v reflect.Value) {
	if f.Float64() >= f.zeroShare {
		f.fill(v)
	}
}

// shared returns the paths in a to memory that b can reach too.
func shared[A, B any](a *A, b *B) []string {
	inB := map[uintptr]bool{}
	references(reflect.ValueOf(b), "", func(address uintptr, _ string) { inB[address] = true })
	var paths []string
	references(reflect.ValueOf(a), "", func(address uintptr, path string) {
		if inB[address] {
			paths = append(paths, path)
		}
	})
	return paths
}

func references(v reflect.Value, path string, visit func(address uintptr, path string)) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() && v.Type() != reflect.TypeFor[*time.Location]() {
			visit(v.Pointer(), path)
			references(v.Elem(), path, visit)
		}
	case reflect.Slice:
		for i := range v.Len() {
			visit(v.Index(i).UnsafeAddr(), path)
			references(v.Index(i), path+"[]", visit)
		}
	case reflect.Map:
		if !v.IsNil() {
			visit(v.Pointer(), path)
		}
		for _, value := range v.Seq2() {
			references(value, path+"[]", visit)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			references(value, path+"."+field.Name, visit)
		}
	}
}
