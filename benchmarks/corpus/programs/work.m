// Messages and exceptions. Judging adds classes and methods that are made at run time.
#include <objc/message.h>
#include <objc/runtime.h>
#include <stdio.h>
#include <string.h>

__attribute__((objc_root_class))
@interface Counter {
    Class isa;
    long count;
}
@end

static long doubled(id self, SEL name, long n) { return 2 * n; }

@implementation Counter
+ (id)new { return class_createInstance(self, 0); }
+ (BOOL)resolveInstanceMethod:(SEL)name { return class_addMethod(self, name, (IMP)doubled, "l@:l"); }
- (long)add:(long)n {
    @synchronized(self) {
        if (n % 50 == 0) @throw self;
        return count += n;
    }
}
@end

@interface Counter (Resolved)
- (long)twice:(long)n;
@end

static long tally(Counter *counter) {
    long sum = 0;
    for (long n = 0; n < 20000; n++) {
        @try {
            sum += [counter add:n];
        } @catch (Counter *thrown) {
            sum++;
        } @finally {
            sum ^= n;
        }
    }
    return sum;
}

int main(int count, char **arguments) {
    printf("%ld\n", tally([Counter new]));
    if (strcmp(arguments[1], "judge")) return 0;
    Class made = objc_allocateClassPair(objc_getClass("Counter"), "Made", 0);
    class_addMethod(made, @selector(add:), (IMP)doubled, "l@:l");
    objc_registerClassPair(made);
    printf("%ld %ld %s\n", tally([made new]), [[Counter new] twice:21], class_getName(made));
}
